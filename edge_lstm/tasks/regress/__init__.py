"""Estimating what the device does not measure: a soft sensor, or remaining life."""
