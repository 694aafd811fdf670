"""Work that must not block the event loop: job processes, and threads for the database."""
