"""The one error type that commands show without a traceback."""


class UserError(Exception):
    """An error that the user can correct. The message names the file or option, and the cause."""
