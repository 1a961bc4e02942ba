"""Heads: what turns the last layer's output into a task's result."""
