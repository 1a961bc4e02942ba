"""Scoring results against the truth, and int8 against float."""
