"""The order and pace of the status writes to a policy's objects."""

import asyncio
from types import SimpleNamespace

from fairtide.kube import policy_status
from fairtide.kube.orders import Standing
from fairtide.kube.policy_conditions import IN_FORCE, Condition, Reason
from fairtide.kube.policy_status import StatusWriter
from fairtide.kube.policy_table import PolicyTable
from fairtide.kube.queue_figures import QueueFigures
from fairtide.model.rows import QueueRow
from support.policy_objects import queue


def test_a_mistake_goes_ahead_of_new_queues_and_figures_wait_their_interval(monkeypatch):
    monkeypatch.setattr(policy_status, "_WRITES_A_SECOND", 10_000)
    monkeypatch.setattr(policy_status, "_LOOK_SECONDS", 0)
    monkeypatch.setattr(policy_status, "_FIGURES_SECONDS", 10**6)
    table, written, names = PolicyTable("default"), [], [*(f"q{n}" for n in range(30)), "bad"]

    def store(name, **more):
        raw = queue(name) | more
        raw["metadata"] |= {"uid": name, "generation": 1, "resourceVersion": str(len(written))}
        table.put(raw, 0)

    async def patch(path, body):
        written.append(name := path.split("/")[-2])
        store(name, status=body["status"])

    async def play():
        desired = SimpleNamespace(standing=Standing())
        writer = StatusWriter(SimpleNamespace(patch=patch), desired, {"FairtideQueue": table})
        writer.conditions = {(name, 1): IN_FORCE for name in names}
        writer.conditions["bad", 1] = Condition(Reason.INVALID, "spec: no")
        running = asyncio.create_task(writer.run())
        while len(written) < len(names):
            await asyncio.sleep(0.01)
        assert written == ["bad", *names[:-1]]
        row = QueueRow(round=1, name="q1", pods={"waiting": 2})
        desired.standing = Standing(queue_figures=QueueFigures(queues={"q1": row}))
        for interval_s, more in ((10**6, []), (0, ["q1"])):
            monkeypatch.setattr(policy_status, "_FIGURES_SECONDS", interval_s)
            for _ in range(50):  # turns of the loop, in each of which the writer looks
                await asyncio.sleep(0.001)
            assert written[len(names) :] == more
        running.cancel()

    for name in names:
        store(name)
    asyncio.run(play())
    assert table.objects["q1"]["status"]["waiting_pods"] == 2
