"""The process, the application, and the wiring of everything below them."""
