"""A float graph to an integer graph: calibration, rounding, and recovery of accuracy."""
