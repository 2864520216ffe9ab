"""The base of every error that a user can act on."""


class NodetideError(Exception):
    """A failure whose text names the cause, so the command prints it without a traceback."""
