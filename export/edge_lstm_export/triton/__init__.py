"""The Triton back end, for many streams on a GPU."""
