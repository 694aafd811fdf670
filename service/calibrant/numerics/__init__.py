"""Building blocks that calibrators, metrics and drift share. Arrays in, arrays out."""
