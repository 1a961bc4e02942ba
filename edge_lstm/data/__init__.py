"""Logs as loggers and spreadsheets save them, read into numbers and times."""
