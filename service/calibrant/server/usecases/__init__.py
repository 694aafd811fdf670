"""What the service does, one module for each thing. They know nothing of HTTP or SQL."""
