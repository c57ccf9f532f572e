"""The exception for invalid input, as distinct from a bug in siamjax."""


class InputError(ValueError):
    """Invalid input. The message is one sentence that names the value and what was expected.

    The command line prints the message without a traceback and exits with status 2.
    """
