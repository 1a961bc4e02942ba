"""The step graph: its ops, what they compute, the overflow proof and its stored form."""
