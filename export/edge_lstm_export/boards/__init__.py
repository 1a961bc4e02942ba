"""Boards: what each is, its drop-in package, and running a model on its emulated core."""
