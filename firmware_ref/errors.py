"""The one error that users are meant to see."""


class EdgeLstmError(ValueError):
    """Bad input or a missing tool. The message is one line that names the cause."""
