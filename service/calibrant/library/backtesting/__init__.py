"""Replaying dated rows through the monitor and its repairs."""
