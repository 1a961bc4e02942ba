"""From data, or from a foreign model, to a finished model."""
