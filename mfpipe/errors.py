"""The errors that mfpipe raises on purpose. Each message gives the place and the fix."""


class MfpipeError(Exception):
    """A job could not be done. The command line prints the message and exits with `exit_code`."""

    exit_code = 1


class InputError(MfpipeError, ValueError):
    """The data or the options are at fault, so trying again would not help."""

    exit_code = 2


class ConvergenceError(MfpipeError):
    """A solve stopped short of its answer."""
