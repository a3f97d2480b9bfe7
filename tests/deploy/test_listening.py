"""The addresses on which the probes and the web page answer."""

import errno
import socket
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import pytest

from fairtide.cli.common.connection import parse_address
from fairtide.processors.probes import serve_probes
from fairtide.views.web import serve_web
from servers import free_ports


@contextmanager
def probes(host, port):
    with serve_probes(host, port, []):
        yield


def page(host, port):
    return serve_web(None, host, port)  # its /healthz asks no source


def answering(server, host):
    (port,) = free_ports(1)
    found = []
    with server(*parse_address("--http", f"{host}{port}")):
        for address in ("127.0.0.1", "::1"):
            with closing(HTTPConnection(address, port, timeout=30)) as connection:
                try:
                    connection.request("GET", "/healthz")
                except OSError:
                    continue
                assert connection.getresponse().status == 200
                found.append(address)
    return found


@pytest.mark.parametrize("server", [probes, page])
@pytest.mark.parametrize(
    ("host", "addresses"),
    [("[::]:", ["127.0.0.1", "::1"]), ("[::1]:", ["::1"]), ("", ["127.0.0.1"])],
)
def test_a_server_answers_on_just_the_addresses_asked_for(server, host, addresses):
    assert answering(server, host) == addresses


@pytest.mark.parametrize("server", [probes, page])
def test_every_address_means_ipv4_under_a_kernel_without_ipv6(server, monkeypatch):
    class Ipv4Socket(socket.socket):
        def __init__(self, family=socket.AF_INET, *more, **named):
            if family == socket.AF_INET6:
                raise OSError(errno.EAFNOSUPPORT, "Address family not supported by protocol")
            super().__init__(family, *more, **named)

    monkeypatch.setattr(socket, "socket", Ipv4Socket)
    assert answering(server, "[::]:") == ["127.0.0.1"]
