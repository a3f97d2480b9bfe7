"""The commands of a scenario. `do_x` is the command `x`, and returns the lines that it prints."""

import json
import tempfile
import textwrap
from itertools import count
from pathlib import Path

import yaml
from msgspec.structs import replace

from fairtide.engine.explain.explainer import Explainer
from fairtide.formats.manifests import read_manifests
from fairtide.model import events
from fairtide.model.changes import Decision, Kind, SearchMark
from fairtide.model.errors import InputError
from fairtide.model.events import Outcome, Phase
from fairtide.model.rows import LineRow, NodeRow, NodeTypeRow, PodRow, QueueRow, ShareRow
from fairtide.model.shape import Requirement
from support import scenario_devices as devices
from support import scenario_words as words
from support.scenario_events import (
    duration_ms,
    each_of,
    node_event,
    pairs,
    pod_event,
    usage_event,
    versions,
)
from support.scenario_pool import START_MS, Pool

_TAKES_YAML = ("policy", "manifests")
_TAKES_FLAGS = ("node", "device", "claim", "pod", "gang", "update")
_ROWS = {"node": NodeRow, "queue": QueueRow, "share": ShareRow}
_ROUNDS_TO_SETTLE = 30
_ROUNDS_IN_A_WAIT = 200
_SECOND_MS = 1_000


class Commands:
    def __init__(self):
        self.pool = Pool()
        self._options = {}  # of the command being run
        self._nodes, self._pods = {}, {}  # the last event of each
        self._pod_options, self._claims = {}, {}
        self._arrivals = count(1)
        self._placements, self._endings = {}, {}  # the last decision of each pod

    def run(self, command):
        name, *arguments = command.split()
        handler = getattr(self, "do_" + name.replace("-", "_"))
        if name in _TAKES_YAML:
            return handler(textwrap.dedent(command.removeprefix(name))) or []
        if name in _TAKES_FLAGS:  # all after the name is an option or a flag
            arguments[1:] = [each if "=" in each else f"{each}=" for each in arguments[1:]]
        self._options = dict(each.split("=") for each in arguments if "=" in each)
        try:
            printed = handler(*(each for each in arguments if "=" not in each))
        except InputError as error:
            return [f"rejected: {error}"]
        assert not self._options, f"unknown options in `{command}`: {', '.join(self._options)}"
        return printed or []

    def _send(self, event):
        ahead_ms = duration_ms(self._options.pop("ahead", "0s"))
        self.pool.inbox.append(replace(event, time_ms=self.pool.now_ms + ahead_ms))

    # Input

    def do_policy(self, text):
        self._send(events.PolicyEvent(time_ms=0, document=json.dumps(yaml.safe_load(text))))

    def do_manifests(self, text):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "objects.yaml")
            path.write_text(text)
            self.pool.inbox += read_manifests([path], now_ms=self.pool.now_ms, jobs=True).events

    def do_mode(self, mode):
        self._send(events.ControlEvent(time_ms=0, mode=events.Mode(mode)))

    def do_node(self, name):
        self._nodes[name] = node_event(name, self._options, self.pool.now_ms)
        self._send(self._nodes[name])

    def do_device(self, name):
        nodes, device = each_of(self._options, "on"), devices.device(name, self._options)
        for node in map(self._nodes.get, nodes):
            self._nodes[node.name] = replace(node, devices=(*node.devices, device))
            self._send(self._nodes[node.name])

    def do_claim(self, name):
        self._claims[name] = devices.claim(name, self._options)

    def do_zones(self, node):
        options = self._options
        zones = tuple(events.Zone(name, pairs(options.pop(name))) for name in list(options))
        self._send(events.TopologyEvent(time_ms=0, name=node, zones=zones))

    def do_usage(self, node):
        self._send(usage_event(node, self._options, self.pool.now_ms))

    def do_pod(self, uid):
        # Within the last second, so that pods are as old as their order in the file.
        self._send_pod(uid, self.pool.now_ms - _SECOND_MS + next(self._arrivals))

    def do_update(self, uid):
        self._options = {**self._pod_options[uid], **self._options}
        self._send_pod(uid, self._pods[uid].created_ms)

    def _send_pod(self, uid, created_ms):
        self._pod_options[uid] = {k: v for k, v in self._options.items() if k != "age"}
        event = pod_event(uid, self._options, self.pool.now_ms, created_ms)
        shape = replace(event.shape, **devices.shape_parts(self._options, self._claims))
        grants = devices.grants(self._options, shape.claims, self._nodes.get(event.node))
        self._pods[uid] = replace(event, shape=shape, devices=grants)
        self._send(self._pods[uid])

    def do_gang(self, name):
        options = {**self._options, "gang": name}
        for member in range(1, int(options["size"]) + 1):
            self._options = dict(options)
            self.do_pod(f"{name}{member}")

    def do_group(self, name):
        options = self._options
        roles = {role: int(least) for role, least in pairs(options.pop("roles", "")).items()}
        about = {"cluster": options.pop("cluster", ""), "minimum": int(options.pop("min"))}
        self._send(events.GroupEvent(time_ms=0, name=name, roles=roles, **about))

    def do_budget(self, name):
        options = self._options
        tests = [Requirement(k, "In", (v,)) for k, v in pairs(options.pop("select", "")).items()]
        about = {"cluster": options.pop("cluster", ""), "name": name, "selector": tuple(tests)}
        about["exempt"] = tuple(filter(None, options.pop("exempt", "").split(",")))
        allowed = int(options.pop("allows"))
        self._send(events.BudgetEvent(time_ms=0, disruptions_allowed=allowed, **about))

    def do_sync(self, cluster, *kinds):
        version, ahead = versions(self._options), self._options.pop("ahead", "0s")
        for kind in map(events.ObjectKind, kinds or ("node", "pod")):
            self._options["ahead"] = ahead
            self._send(events.SyncEvent(time_ms=0, cluster=cluster, kind=kind, **version))

    def do_finish(self, *uids):
        self._end(self._pods, uids, phase=Phase.SUCCEEDED)

    def do_fail(self, *uids):
        self._end(self._pods, uids, phase=Phase.FAILED)

    def do_delete(self, kind, *names):
        self._end({"pod": self._pods, "node": self._nodes}[kind], names, deleted=True)

    def _end(self, known, names, **how):
        version = versions(self._options)
        for name in names:
            self._send(replace(known[name], **how, **version))

    def do_bound(self, *uids):
        self._answer(self._placements, uids, Outcome.BOUND)

    def do_bind_failed(self, *uids):
        self._answer(self._placements, uids, Outcome.FAILED)

    def do_stop(self, *uids):
        self._answer(self._endings, uids, Outcome.STOPPED)

    def do_keep(self, *uids):
        self._answer(self._endings, uids, Outcome.KEPT)

    def _answer(self, decisions, uids, outcome):
        for uid in uids:
            about = {"cluster": self._pods[uid].cluster, "uid": uid, "decision": decisions[uid].id}
            self._send(events.OutcomeEvent(time_ms=0, outcome=outcome, **about))

    # Rounds

    def _round(self, **how):
        rejections, changes = self.pool.round(**how)
        for each in changes:
            if isinstance(each, Decision):
                (self._placements if each.kind is Kind.PLACED else self._endings)[each.uid] = each
        return [f"rejected: {cause}" for cause in rejections], changes

    def do_round(self):
        rejected, changes = self._round()
        return [*rejected, *map(words.change, changes), *self._states(only="waiting")]

    def do_backlog(self):
        rejected, changes = self._round(fold_only=True)
        return [*rejected, *map(words.change, changes), *self._states(only="waiting")]

    def do_settle(self, what="all"):
        printed = []
        for _ in range(_ROUNDS_TO_SETTLE):
            rejected, changes = self._round()
            stops = [c for c in changes if isinstance(c, Decision) and c.kind is not Kind.PLACED]
            printed += [*rejected, *map(words.change, {"all": stops, "outcome": []}[what])]
            self.do_stop(*(each.uid for each in stops if each.pending))
            if not changes:
                return [*printed, *self._states()]
        raise AssertionError(f"still deciding after {_ROUNDS_TO_SETTLE} rounds")

    def do_wait(self, duration):
        assert not self.pool.inbox, "run a round on the events before waiting"
        pool, printed = self.pool, []
        end_ms = pool.now_ms + duration_ms(duration)
        for _ in range(_ROUNDS_IN_A_WAIT):
            due_ms = pool.result.next_deadline_ms
            is_due = due_ms is not None and due_ms <= end_ms
            pool.now_ms = -(-due_ms // _SECOND_MS) * _SECOND_MS if is_due else end_ms
            _, changes = self._round()
            made = [each for each in changes if not isinstance(each, SearchMark)]
            assert is_due or not made, f"no round was due, yet one made {made}"
            time = words.elapsed(pool.now_ms - START_MS)
            printed += [f"at {time} {words.change(each)}" for each in changes]
            if pool.now_ms == end_ms:
                return printed
        raise AssertionError(f"more than {_ROUNDS_IN_A_WAIT} rounds were due")

    def do_clock(self, jump):
        self.pool.now_ms += {"+": 1, "-": -1}[jump[0]] * duration_ms(jump[1:])

    def do_restart(self):
        self.pool.restart()

    # Looking

    def _states(self, only=None):
        for row in self.pool.rows[PodRow].values():
            if only in (None, row.state):
                line = self.pool.rows[LineRow].get(row.line)
                where = f": {line.reason}" if line else f" on {words.last_part(row.node)}"
                yield f"{row.state} {words.last_part(row.id)}{where}"

    def do_show(self, kind, *arguments):
        if kind == "pods":
            return list(self._states())
        if kind == "report":
            rows, fields = {"report": self.pool.result.report}, arguments
        elif kind == "types":
            types = self.pool.rows[NodeTypeRow].values()
            rows = {f"type {words.value(row.labels or row.taints)}": row for row in types}
            fields = arguments
        else:
            name, *fields = arguments
            rows = {name: self.pool.rows[_ROWS[kind]].get(name)}
            if rows[name] is None:
                return [f"no {kind} {name}"]
        return [
            f"{name} {field}: {words.value(getattr(row, field))}"
            for name, row in rows.items()
            for field in fields
        ]

    def do_outlook(self):
        survey, printed = Explainer(self.pool.ledger).survey(), []
        for pod_id, place in survey.places.items():
            start_ms = survey.starts_ms.get(pod_id)
            by = f", by {words.elapsed(start_ms - START_MS)}" if start_ms else ""
            printed.append(f"{words.last_part(pod_id)} is {place.number} of {place.of}{by}")
        return printed

    def do_obstacles(self, uid):
        pod_id, printed = events.object_id(self._pods[uid].cluster, uid), []
        for each in Explainer(self.pool.ledger).obstacles(pod_id):
            until = each.until_ms and f"until {words.elapsed(each.until_ms - START_MS)}"
            no_guest = each.no_guest and f"no guest: {each.no_guest}"
            about = filter(None, (words.last_part(each.name), each.detail, until, no_guest))
            printed.append(f"{uid} meets {each.rule}: {', '.join(about)}")
        return printed

    def do_explain(self, uid):
        found = Explainer(self.pool.ledger).nodes(events.object_id(self._pods[uid].cluster, uid))
        counts = [f"{each.nodes} {each.reason} {each.detail}".strip() for each in found.excluded]
        counts += [f"{found.fitting_nodes} fitting"] if found.fitting_nodes else []
        return [f"nodes for {uid}: {each}" for each in counts]


def play(*commands):
    """What the last command prints."""
    scenario = Commands()
    return [scenario.run(command) for command in commands][-1]


def backlog(queue, cpus, more=""):
    return [f"pod {queue}{cpu} queue={queue} cpu={cpu} {more}" for cpu in cpus]
