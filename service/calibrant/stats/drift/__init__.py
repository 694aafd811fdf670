"""Detecting that calibration, or the scores themselves, have moved."""
