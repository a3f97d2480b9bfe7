"""What a real API server can't be made to do on demand, and the choice of pods for a dry run."""

import asyncio
import json
import time
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from fairtide.formats.metadata import Origin
from fairtide.kube.adoption import Adoption
from fairtide.kube.api import Api
from fairtide.kube.credentials import Credentials
from fairtide.kube.permissions import check_access
from fairtide.kube.resender import Resender
from fairtide.kube.work import WorkQueue
from fairtide.model.errors import FairtideError
from fairtide.model.events import NodeEvent, ObjectKind
from support.kube import foreign_pod


async def connect(server, folder, *, read_only=False, cluster=None):
    cluster = {"server": str(server.make_url(""))} | (cluster or {})
    config = {
        "current-context": "c",
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "c", "user": {"tokenFile": "token"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
    }
    (folder / "config").write_text(json.dumps(config))
    (folder / "token").write_text("old\n")
    credentials = Credentials(folder / "config", None)
    await credentials.load()
    return Api(credentials, read_only=read_only)


def test_work_outlasts_throttling_errors_and_a_rotated_token(tmp_path):
    refusals, times = [429, 503, 500], []

    async def serve(request):
        times.append(time.monotonic())
        if refusals:
            return web.Response(status=refusals.pop(0), headers={"Retry-After": "1"}, text="busy")
        (tmp_path / "token").write_text("new\n")
        return web.Response(status=201 if request.headers["Authorization"] == "Bearer new" else 401)

    async def scenario():
        async with RawTestServer(serve, host="127.0.0.1") as server:
            api, gate, done = await connect(server, tmp_path), asyncio.Event(), asyncio.Queue()

            async def handle(key):
                await api.post("/binding", {"key": key})
                done.put_nowait(key)

            queue = WorkQueue("bind", handle, gate, workers=4)
            queue.add("pod")
            worker = asyncio.create_task(queue.run())
            await asyncio.sleep(0.05)
            assert not times  # the gate is closed
            gate.set()
            assert await asyncio.wait_for(done.get(), 90) == "pod"
            worker.cancel()
            await api.close()

    asyncio.run(scenario())
    assert times[1] - times[0] >= 1  # as the server asked


def test_a_start_waits_for_a_busy_server_and_still_names_what_is_missing(tmp_path):
    refusals = {"/api": [503, 429], "/api/v1/pods": [429, 403]}

    async def serve(request):
        if request.path.startswith("/apis"):
            return web.Response(status=404)
        statuses = refusals.get(request.path)
        status = statuses.pop(0) if statuses else 200
        return web.json_response({}, status=status, headers={"Retry-After": "0"})

    async def scenario():
        async with RawTestServer(serve, host="127.0.0.1") as server:
            api = await connect(server, tmp_path, read_only=True)
            try:
                await check_access(api, node_selector="", polls_metrics=False)
            finally:
                await api.close()

    with pytest.raises(FairtideError, match=r"lacks permission to list pods$"):
        asyncio.run(scenario())


def test_a_read_only_client_sends_no_write(tmp_path):
    methods = []

    async def serve(request):
        methods.append(request.method)
        return web.json_response({})

    async def scenario():
        async with RawTestServer(serve, host="127.0.0.1") as server:
            api = await connect(server, tmp_path, read_only=True)
            await api.get("/pods")
            with pytest.raises(RuntimeError, match="a dry run tried to POST"):
                await api.post("/pods", {})
            await api.close()

    asyncio.run(scenario())
    assert methods == ["GET"]


@pytest.mark.parametrize(
    ("namespace", "labels", "queue"),
    [
        ("ml", {"batch": "", "tier": "low"}, "ml"),
        ("ml", {"batch": "x", "tier": "low", "team": "ads"}, "ads"),
        ("ml", {"batch": "x", "tier": "low", "team": "ads", "fairtide.io/queue": "own"}, "own"),
        ("ml", {"batch": "x", "tier": "high"}, None),
        ("ml", {"tier": "low"}, None),
        ("web", {"batch": "x", "tier": "low"}, None),
    ],
)
def test_a_dry_run_adopts_the_pods_that_pass_every_test(namespace, labels, queue):
    wanted = {"batch": None, "tier": "low"}
    raw = foreign_pod("p", namespace=namespace, labels=labels)
    Adoption(namespaces=frozenset({"ml"}), labels=wanted, queue_label="team").apply(raw, "fairtide")
    adopted = raw["spec"]["schedulerName"] == "fairtide"
    assert (adopted, raw["metadata"]["labels"].get("fairtide.io/queue")) == (bool(queue), queue)


@pytest.mark.parametrize(
    ("server", "proxy", "cause"),
    [
        ("https://bob:hush@{here}", "", "its server has a user or password"),
        ("bob:hush@{here}", "", "its server has a user or password"),
        ("https://{here}?token=hush", "", "its server is not a URL"),
        ("https://127.0.0.1:hush", "", "its server is not a URL"),
        ("https://{here}", "http://bob:hush@127.0.0.1:port", "its proxy-url is not like"),
        ("https://{here}", "http://{here}/hush@{here}", "its proxy-url is not like"),
        ("https://{here}", "socks5://bob:hush@{here}", "its proxy-url is not like"),
        ("https://{here}", "http://bob:hush@{here}", "the proxy answered with status 407"),
    ],
)
def test_a_password_in_a_url_is_never_shown(server, proxy, cause, tmp_path):
    async def refuse(request):
        return web.Response(status=407)

    async def scenario():
        async with RawTestServer(refuse, host="127.0.0.1") as mock:
            here = f"127.0.0.1:{mock.port}"
            urls = {"server": server.format(here=here), "proxy-url": proxy.format(here=here)}
            api = await connect(mock, tmp_path, cluster=urls)
            try:
                await check_access(api, node_selector="", polls_metrics=False)
            finally:
                await api.close()

    with pytest.raises(FairtideError, match=cause) as said:
        asyncio.run(scenario())
    assert "hush" not in str(said.value)


def test_rejected_objects_are_sent_again_in_turns_and_as_they_are_now():
    def state(name, **more):
        return NodeEvent(**{"time_ms": 1, "cluster": "c", "epoch": 2, "name": name} | more)

    sent, names = [], [str(number) for number in range(600)]
    resender = Resender(SimpleNamespace(send=sent.append), Origin(cluster="c", epoch=2))
    present = {name: state(name, cordoned=True) for name in ("earlier", "elsewhere", *names)}
    resender.follow(ObjectKind.NODE, present)
    resender.note([state("earlier", epoch=1), state("elsewhere", cluster="d")])
    resender.note(state(name, version=7) for name in (*names, "gone"))
    resender.send_some()
    assert sent == [state(name, version=7, cordoned=True) for name in names[:500]]
    resender.note(sent)
    resender.send_some()
    assert [each.name for each in sent[500:]] == names[500:] + names[:399]
