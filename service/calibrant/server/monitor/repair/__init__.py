"""Refits and tracking, on a model's stored rows."""
