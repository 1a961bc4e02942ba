"""Raising an alarm on readings that are not normal."""
