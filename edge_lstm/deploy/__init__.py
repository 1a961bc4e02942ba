"""Writing exports, and checking them against the reference."""
