"""Following a stream's calibration from period to period."""
