"""Mending a version from production rows: by a refit, or by tracking."""
