"""Fitting a float network to a log, in torch."""
