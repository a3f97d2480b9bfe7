"""A gateway, its teams and a scheduler in memory; and the judge of any gateway's work."""

import json
from collections import Counter, defaultdict
from contextlib import closing

import msgspec

from fairtide.gateway.checkpoints import Origin
from fairtide.gateway.term import Term
from fairtide.log.codec import Codec
from fairtide.log.contract import Message, Span
from fairtide.log.rounds import RoundReader
from fairtide.log.side_topics import FEED, team_topic
from fairtide.log.topics import Topic
from fairtide.model.changes import Decision, Ready
from fairtide.processors.scheduler import Scheduler
from fairtide.sdk import Pool
from support.memory_log import MemoryLog
from support.pools import settle


class LogWithSides(MemoryLog):
    def __init__(self):
        super().__init__()
        self._records = defaultdict(list, self._records)
        self._spans = defaultdict(lambda: Span(0, 0), self._spans)


class Committer:
    def __init__(self, log):
        self.log = log

    def commit(self, batch):
        for topic, messages in batch.items():
            self.log.append(topic, messages)
        return self.log.ends(list(batch))


class MemoryGateway:
    """Its steady clock moves only by `turn`."""

    def __init__(self, policy=None, cpus=8, log=None, **scheduler_options):
        self.log = log or LogWithSides()
        self.scheduler = Scheduler(self.log, **scheduler_options)
        self.trusted = Pool(self.log)
        if policy is not None:
            self.trusted.set_policy(policy)
        if cpus:
            self.trusted.add_node("n", {"cpu": cpus, "memory": "8Gi"}, labels={"host": "n"})
        self.now_s, self.teams, self._heard = 0.0, {}, 0
        self.restart()

    def restart(self, committer=None):
        self.streams = {}
        self.term = Term(self.log, committer or Committer(self.log), lambda: self.now_s)

    def write(self, team, *messages):
        values = [m if isinstance(m, bytes) else json.dumps(m).encode() for m in messages]
        self.teams[team] = None
        self.log.append(team_topic(team), list(map(Message, values)))

    def turn(self, seconds=0.0):
        self.now_s += seconds
        for team in self.teams:
            stream = self.streams[team] = self.streams.get(team) or self.term.stream(team, "id")
            if (start := self.log.span(team_topic(team)).start) > stream.read_to:
                stream.add(Span(stream.read_to, start))
            for record in self.log.read(team_topic(team), stream.read_to):
                stream.add(record)
        return self.term.turn(list(self.streams.values()))[0]

    def settle(self):
        """Returns what is new on the feed, but for marks."""
        while True:
            output = self.turn(0.25)
            rounds = settle(self.scheduler)
            if not (rounds or output.jobs or output.feed or any(self._backlogs())):
                break
        news = [json.loads(each.value) for each in self.log.read(FEED, self._heard)]
        self._heard = self.log.span(FEED).end
        return [each for each in news if each["kind"] != "mark"]

    def send(self, team, *messages):
        self.write(team, *messages)
        return self.settle()

    def checkpoint(self):
        for _ in range(3):
            self.turn(1.0)

    def forwarded(self):
        codec = Codec(self.log)
        records = (each for each in self.log.read(Topic.JOBS) if Origin.of(each.key))
        return [codec.decode_event(Topic.JOBS, each.value) for each in records]

    def _backlogs(self):
        return (stream.backlog for stream in self.streams.values())


def job(uid, cpu=1, **more):
    return {"kind": "job", "uid": uid, "requests": {"cpu": cpu}, **more}


def end(uid, **more):
    return {"kind": "end", "uid": uid, **more}


def outcome(decision, what="stopped", **more):
    uid = decision["team_uid"]
    return {"kind": "outcome", "uid": uid, "decision": decision["id"], "outcome": what, **more}


def judge(log, teams):
    """The feed must equal the rounds, and each message count once. One with `bad` is to be refused.

    Returns how many there were of each.
    """
    feed = [(each.key.decode(), json.loads(each.value)) for each in log.read(FEED)]
    due, rejected = _due_of_rounds(log)
    said = [(key, each) for key, each in feed if "id" in each]
    assert len(said) == len(due), f"the feed has {len(said)} decisions, and the rounds {len(due)}"
    for (key, found), wanted in zip(said, due, strict=True):
        assert key == wanted["uid"]
        assert found.items() >= wanted.items(), f"the feed has {found} for {wanted}"
    codec, forwarded, of_rejects = Codec(log), defaultdict(list), []
    for record in log.read(Topic.JOBS):
        if origin := Origin.of(record.key):
            uid = codec.decode(record.value).uid
            forwarded[origin.team].append((origin.offset, uid))
            of_rejects += [(origin.team, origin.offset, uid)] * (record.offset in rejected)
    refusals = [each for _, each in feed if each["kind"] == "refused"]
    found = [(e["team"], e["offset"], e["uid"]) for e in refusals if e["by"] == "scheduler"]
    assert found == of_rejects, "the scheduler's refusals are not on the feed once each"
    counts = Counter(decisions=len(due), rejects=len(found))
    for team in teams:
        good, bad = _due_of_team(log, team)
        assert forwarded[team] == good, f"{team}'s messages were not forwarded once each, in order"
        found = [e["offset"] for e in refusals if (e["by"], e["team"]) == ("gateway", team)]
        assert found == bad, f"{team}'s bad messages were not refused once each"
        counts.update(forwarded=len(good), refused=len(bad))
    return counts


def _due_of_rounds(log):
    due, rejected, placements = [], set(), {}
    with closing(RoundReader(log)) as reader:
        for whole in reader.read():
            heading = {"round": whole.record.number, "round_hash": whole.hash}
            for change in whole.changes():
                if isinstance(change, Decision):
                    placements[change.id] = json.loads(msgspec.json.encode(change))
                    due.append(placements[change.id] | heading)
                elif isinstance(change, Ready):
                    ready = {"kind": "ready", "ready": True}
                    due.append(placements[change.decision] | heading | ready)
            rejected |= {each.offset for each in whole.rejects() if each.topic == Topic.JOBS}
    return due, rejected


def _due_of_team(log, team):
    good, bad = [], []
    for record in log.read(team_topic(team)):
        message = json.loads(record.value)
        if "bad" in message:
            bad.append(record.offset)
        elif message["kind"] != "sync":
            suffixes = [f"-{index}" for index in range(message.get("gang_size", 0))] or [""]
            good += [(record.offset, f"fairtide:{team}:{message['uid']}{s}") for s in suffixes]
    return good, bad


class Runner:
    """Teams that submit jobs, gangs and mistakes, obey the feed, and soon end their jobs."""

    POLICY = {  # noqa: RUF012
        "queues": {"a": {}, "b": {}},
        "teams": {"a": {"max_priority": 5}, "b": {"max_priority": 5}},
    }
    TEAMS = ("a", "b")

    def __init__(self, random):
        self.unfinished = set()
        self._random, self._count = random, 0
        self._ends_at, self._ended = {}, []

    def submit(self):
        """As (team, message)s, like the others."""
        self._count += 1
        team, uid, draw = self._random.choice(self.TEAMS), f"j{self._count}", self._random.random()
        if draw < 0.1:
            return [(team, job(uid, bad=True))]
        if draw < 0.2 and self._ended:
            team, uid = self._random.choice(self._ended)
            return [(team, job(uid))]  # for the scheduler to reject
        size, priority = self._random.choice((0, 0, 0, 3)), self._random.choice((0, 0, 5))
        uids = [f"{uid}-{index}" for index in range(size)] or [uid]
        self.unfinished |= {(team, each) for each in uids}
        return [(team, job(uid, gang_size=size, gang_minimum=min(size, 1), priority=priority))]

    def hear(self, news, now_s):
        if "id" not in news or (which := (news["team"], news["team_uid"])) not in self.unfinished:
            return []
        if news["ready"]:
            self._ends_at[which] = now_s + self._random.uniform(0, 0.5)
        elif news["pending"]:
            self._ends_at.pop(which, None)
            return [(news["team"], outcome(news))]
        return []

    def due(self, now_s):
        over = [which for which, at_s in self._ends_at.items() if at_s <= now_s]
        for which in over:
            del self._ends_at[which]
            self.unfinished.remove(which)
        self._ended += over
        return [(team, end(uid)) for team, uid in over]
