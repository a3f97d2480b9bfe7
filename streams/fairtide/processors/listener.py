"""The socket that an HTTP server listens on."""

import socket

from fairtide.model.errors import InputError

_EVERY_ADDRESS = "::"


def listen(host: str, port: int) -> socket.socket:
    """The host `::` means every address of whichever IP families this machine has."""
    try:
        if host != _EVERY_ADDRESS:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            return socket.create_server((host, port), family=family)
        if socket.has_dualstack_ipv6():
            return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
        return socket.create_server(("", port))
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise InputError(f"can't serve HTTP on {address_text(host, port)}: {cause}") from None


def address_text(host: str, port: int) -> str:
    """As in a URL."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
