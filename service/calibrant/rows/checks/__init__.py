"""The checks on each kind of column, as callers send it."""
