"""A user's method, whose loss the CPU calls at every step."""

from study.plugins import builtin


class Erm(builtin("erm")):
    """The same loss as the built-in method's."""
