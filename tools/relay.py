"""A TCP relay on loopback whose traffic can be held up, to cut a server off without root."""

import socket
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

Address = tuple[str, int]
CHUNK_BYTES = 2**16


class Link:
    """One machine's connection to the network."""

    def __init__(self) -> None:
        self.up = threading.Event()
        self.restore()

    def cut(self) -> None:
        self.up.clear()

    def restore(self) -> None:
        self.up.set()

    def await_up(self) -> None:
        self.up.wait()


class Relay:
    """Passes connections at `address` on to `target`.

    `links_of` is given a new connection, and names the links that it crosses. While one is down,
    neither data nor a close gets through, and neither end is told. Both arrive when the link is
    back, as they do when TCP sends lost packets again.
    """

    def __init__(
        self, address: Address, target: Address, links_of: Callable[[socket.socket], list[Link]]
    ) -> None:
        self._target = target
        self._links_of = links_of
        self._listener = socket.create_server(address)
        self._closed = False
        self._acceptor = _in_background(self._accept)

    def close(self) -> None:
        """Refuse new connections. Those that are open end when the target ends them."""
        self._closed = True
        socket.create_connection(self._listener.getsockname()).close()  # wakes `accept`
        self._acceptor.join()
        self._listener.close()

    def _accept(self) -> None:
        while not self._closed:
            caller, _ = self._listener.accept()
            _in_background(self._serve, caller)

    def _serve(self, caller: socket.socket) -> None:
        with caller, suppress(OSError):
            links = self._links_of(caller)
            _await_up(links)
            with socket.create_connection(self._target) as target:
                replies = _in_background(_copy, target, caller, links)
                _copy(caller, target, links)
                replies.join()


def _copy(source: socket.socket, sink: socket.socket, links: list[Link]) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(CHUNK_BYTES):
            _await_up(links)
            sink.sendall(data)
    _await_up(links)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def _await_up(links: Iterable[Link]) -> None:
    for link in links:
        link.await_up()


def _in_background(function: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
