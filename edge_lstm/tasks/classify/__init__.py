"""Labelling a stream or a sequence."""
