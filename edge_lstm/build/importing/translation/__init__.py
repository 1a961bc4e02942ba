"""From a tape to our layers."""
