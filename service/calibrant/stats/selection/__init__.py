"""Choosing a calibrator, and judging it, on rows that it was not fitted on."""
