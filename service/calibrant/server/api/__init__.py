"""The HTTP interface. A route decodes, calls one use case, and encodes."""
