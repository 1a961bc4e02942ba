"""Predicting the next readings."""
