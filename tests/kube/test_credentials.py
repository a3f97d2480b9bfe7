"""An exec plugin whose credentials the API server stops accepting before they expire."""

import asyncio
import json
import ssl
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from control_plane import run
from fairtide.kube.api import Api, ApiError
from fairtide.kube.credentials import Credentials

PLUGIN = """
import pathlib, sys
folder = pathlib.Path(sys.argv[1])
with (folder / "runs").open("a") as runs:
    runs.write("x")
print((folder / "answer").read_text())
"""
VERSION = "client.authentication.k8s.io/v1"


def answer(folder, **status):
    status["expirationTimestamp"] = "2200-01-01T00:00:00Z"
    credential = {"apiVersion": VERSION, "kind": "ExecCredential", "status": status}
    (folder / "answer").write_text(json.dumps(credential))


async def connect(url, authority, folder):
    plugin = {"apiVersion": VERSION, "command": sys.executable, "args": ["-c", PLUGIN, str(folder)]}
    server = {"server": url, "certificate-authority": str(authority)}
    config = {
        "current-context": "c",
        "clusters": [{"name": "c", "cluster": server}],
        "users": [{"name": "c", "user": {"exec": plugin}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
    }
    (folder / "config").write_text(json.dumps(config))
    credentials = Credentials(folder / "config", None)
    await credentials.load()
    return Api(credentials, read_only=True)


def certificate(folder, name):
    options = f"-x509 -newkey rsa:2048 -nodes -keyout {name}.key -out {name}.pem -subj /CN={name}"
    run("openssl", "req", *options.split(), "-addext", "subjectAltName=IP:127.0.0.1", cwd=folder)
    return folder / f"{name}.pem", folder / f"{name}.key"


async def accepted(api):
    for _ in range(50):
        try:
            return await api.get("/api")
        except ApiError:
            await asyncio.sleep(0.2)
    return None


def test_the_plugin_runs_again_after_a_401_and_not_before(cluster, tmp_path):
    async def scenario():
        answer(tmp_path, token="revoked")
        api = await connect(cluster.api.url, cluster.api.certificate, tmp_path)
        await api.credentials.load()
        answer(tmp_path, token=cluster.api.admin_token)
        with pytest.raises(ApiError, match="Unauthorized"):
            await api.get("/api")
        assert (tmp_path / "runs").read_text() == "x"
        assert all(await asyncio.gather(*(accepted(api) for _ in range(8))))
        await api.credentials.load()
        assert (tmp_path / "runs").read_text() == "xx"
        await api.close()

    asyncio.run(scenario())


def test_a_plugins_new_certificate_is_used_though_connections_are_open(tmp_path):
    """As an API server does, this one judges the connection's certificate at each request."""
    own, old, new = (certificate(tmp_path, name) for name in ("server", "old", "new"))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(*own)
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_verify_locations(cadata=old[0].read_text() + new[0].read_text())

    async def serve(request):
        is_new = request.transport.get_extra_info("peercert")["subject"][0][0][1] == "new"
        return web.json_response({"kind": "Status"}, status=200 if is_new else 401)

    def hand_out(pair):
        answer(
            tmp_path, clientCertificateData=pair[0].read_text(), clientKeyData=pair[1].read_text()
        )

    async def scenario():
        server = RawTestServer(serve, host="127.0.0.1")
        await server.start_server(ssl=tls)
        hand_out(old)
        api = await connect(str(server.make_url("")), own[0], tmp_path)
        hand_out(new)
        assert await accepted(api)
        await api.close()
        await server.close()

    asyncio.run(scenario())
