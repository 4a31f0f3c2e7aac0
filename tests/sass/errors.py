"""The one way in which the interpreter fails."""


class SassError(RuntimeError):
    """The code did something that a GPU forbids, or that the interpreter does not know."""
