"""Errors that are shown to users as one line."""


class FairtideError(Exception):
    """Something went wrong that the message explains. Commands exit with status 1."""


class InputError(FairtideError, ValueError):
    """A file, option or event is malformed. Commands exit with status 2."""
