"""Why a server cannot start."""


class StartupError(Exception):
    """The text is one line that says what to do."""
