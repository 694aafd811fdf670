"""Use cases for production: observe, alert and refit."""
