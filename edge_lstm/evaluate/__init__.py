"""What a model scores, costs and remembers."""
