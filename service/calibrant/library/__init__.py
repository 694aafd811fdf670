"""Whole jobs without a server: fit, report and thresholds."""

from calibrant.library.calibrator import load

__all__ = ["load"]

# Saved pickles name it here, in every release. It needs no SciPy.
load.__module__ = __name__
