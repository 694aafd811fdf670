"""Calibration where the scores live: maps as SQL or ONNX, and the query that reduces a table."""
