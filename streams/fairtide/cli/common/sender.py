"""Who runs a command."""

import getpass
import os
import socket

_LONGEST_SENDER = 250


def sender(command: str) -> str:
    """The source of the events that the command sends."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"[:_LONGEST_SENDER] + f" (fairtide {command})"
