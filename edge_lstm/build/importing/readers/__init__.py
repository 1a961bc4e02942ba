"""A reader for each kind of model. Each records what its model computes on a tape."""
