"""Finding the best model that fits a board."""
