"""`edge-lstm stream`: readings in, results out, for as long as they come."""
