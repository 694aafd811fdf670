"""Use cases for versions: add, activate, delete, and serve from memory."""
