"""Two real schedulers and a real subscription, over a log that fails. A seed fixes it all."""

import random
from collections import Counter
from contextlib import closing
from functools import partial
from operator import gt
from unittest.mock import patch

from fairtide.audit.replay import replay
from fairtide.ledger.state.clock import MAX_SKEW_MS
from fairtide.log import spans
from fairtide.log.codec import encode
from fairtide.log.contract import CommitUnknown, Fenced, Message, Unavailable
from fairtide.log.ranges import envelopes
from fairtide.log.rounds import PARTS, RoundReader, find_round
from fairtide.log.topics import INPUTS, OUTPUTS
from fairtide.model.rounds import Fragment
from fairtide.processors.contender import Contender
from fairtide.processors.replica import Replica
from fairtide.processors.scheduler import Scheduler, logger
from fairtide.sdk.subscription import _Subscription
from support.faulty_log import Broker, Crash, FaultyLog
from support.pools import send
from support.submitter import Submitter

# The chance of each at every opportunity, in a run that has it at all.
FAULTS = {
    "outage": 0.004,
    "pause before leading": 0.2,
    "pause in a transaction": 0.01,
    "pause after a commit": 0.1,
    "crash in a transaction": 0.01,
    "crash after a commit": 0.08,
    "crash between rounds": 0.04,
    "stray abort": 0.015,
    "stray commit": 0.015,
    "unknown commit, lost": 0.08,
    "unknown commit, landed": 0.08,
    "unknown commit, landing later": 0.08,
    "lost markers": 0.15,
    "clock ahead": 0.1,
    "clock behind": 0.1,
    "all clocks ahead": 0.1,
    "lost election": 0.1,
    "input during a commit": 0.6,
    "duplicate input": 0.3,
    "garbage input": 0.1,
    "consumer restart": 0.2,
}
_WITH_LOST_MARKERS = {f"lost marker in {topic}": 0.4 for topic in OUTPUTS}
_WITH_LOST_MARKERS["crash while completing a commit"] = 0.5
_YEAR_MS = 365 * 24 * 3_600_000
_SHARED_ERROR_MS = 5 * MAX_SKEW_MS  # short of ending tombstones, which would let duplicates in
_STORMY_TICKS = 10
_CALM_TICKS = 300
_LONGEST_RUN_MS = 6_000


class Seat:
    """Hears of the election's result late, as a paused process does."""

    def __init__(self, world):
        self.term = 0
        self._world = world

    def stand(self):
        if self._world.elected is None:
            self._world.elect(self)

    def sit_out(self):
        self.resign()

    def confirm(self):
        return self._world.elected is self

    def resign(self):
        self.term = 0
        if self._world.elected is self:
            self._world.elected = None


class Process:
    def __init__(self, world):
        self.seat = Seat(world)
        self.paused = False
        self.error_ms = world.clock_error_ms()
        rng, skew_ms = world.rng, world.rng.randint(-500, 500)
        lead = partial(
            Scheduler,
            clock_ms=lambda: world.now_ms + world.shared_error_ms + self.error_ms + skew_ms,
            steady_ms=lambda: world.now_ms,
            max_batch_records=rng.choice((3, 1_000, 1_000, 1_000)),
            min_snapshot_work=rng.choice((1, 30, 1_000)),
        )
        log = FaultyLog(world.broker, world.happens_to_a_writer, partial(world.pause, self))
        self.contender = Contender(log, self.seat, lead=lead)


class World:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.counts = Counter()
        self.now_ms = 50 * _YEAR_MS
        self.shared_error_ms = 0
        self.broker = Broker(lambda: self.now_ms + self.shared_error_ms)
        self.log = FaultyLog(self.broker)
        self.elected = None
        self.submitter = Submitter(rng, 2, _LONGEST_RUN_MS)
        self._chances = {fault: chance for fault, chance in FAULTS.items() if rng.random() < 0.5}
        self._chances |= _WITH_LOST_MARKERS
        if "all clocks ahead" in self._chances:  # one wrong clock more could outvote the right one
            self._chances |= {"clock ahead": 0, "clock behind": 0}
        self._processes = [Process(self), Process(self)]
        self._subscription = self._subscribe(0)
        self._garbage = 0

    def play(self):
        """Returns the counts of what happened. Raises if anything went wrong."""
        self._send(self.submitter.cluster(self.now_ms))
        # Here, nothing arrives while a reader waits, and nobody reads the warnings.
        with patch.object(spans, "_PATIENCE_S", 0), patch.object(logger, "disabled", True):
            for _ in range(_STORMY_TICKS):
                self._storm()
            self._chances, self.shared_error_ms = {}, 0
            self._calm()
        self._judge()
        return self.counts + self.submitter.counts

    def happens(self, fault):
        strikes = fault in self._chances and self.rng.random() < self._chances[fault]
        if strikes:
            self.counts[fault] += 1
        return strikes

    def happens_to_a_writer(self, fault):
        """Input that waits when a commit ends makes the next round overlap its reading back."""
        strikes = self.happens(fault)
        chance = fault == "pause after a commit" or (strikes and fault.startswith("stray"))
        if chance and self.happens("input during a commit"):
            self._send(self.submitter.submit(self.now_ms))
        return strikes

    def clock_error_ms(self):
        return _YEAR_MS * (self.happens("clock ahead") - self.happens("clock behind"))

    def elect(self, seat):
        self.counts["elections"] += 1
        self.elected, seat.term = seat, self.counts["elections"]

    def pause(self, process):
        """The process stops where it is, past its session, and the others go on."""
        process.paused = True
        if self.elected is process.seat:
            self.elected = None
        for _ in range(self.rng.randint(1, 3)):
            self._tick()
        process.paused = False

    def _storm(self):
        rng = self.rng
        self.now_ms += rng.randint(0, 1_000)
        if rng.random() < 0.6:
            self._send(self.submitter.submit(self.now_ms))
        if self.happens("duplicate input"):
            topic = rng.choice([each for each in INPUTS if self.broker.slots[each]])
            message = rng.choice(self.broker.slots[topic])
            self._garbage += message.value == b"garbage"
            self.log.append(topic, [message])
        if self.happens("garbage input"):
            self._garbage += 1
            self.log.append(rng.choice(INPUTS), [Message(b"garbage")])
        process = rng.choice(self._processes)
        process.error_ms = self.clock_error_ms() or process.error_ms
        self.shared_error_ms = _SHARED_ERROR_MS * self.happens("all clocks ahead")
        if self.happens("lost election"):
            self.elected = None
        if self.happens("consumer restart"):
            heard = self.submitter.rounds
            self._subscription = self._subscribe(heard[-1].number + 1 if heard else 0)
        self._tick()

    def _calm(self):
        """With no more faults, every job must finish."""
        for _ in range(_CALM_TICKS):
            busy = self._tick()
            leader = next((p.contender.scheduler for p in self._processes if self._leads(p)), None)
            if busy or leader is None:
                continue
            if not self.submitter.unfinished:
                return
            times_ms = list(filter(None, (self.submitter.next_due_ms, leader.next_deadline_ms)))
            assert times_ms, f"{self.submitter.unfinished} jobs wait, and nothing is due"
            self.now_ms = max(self.now_ms, min(times_ms)) + _LONGEST_RUN_MS // 2
        raise AssertionError("the pool never settled")

    def _leads(self, process):
        return self.elected is process.seat

    def _tick(self):
        """Whether anything happened."""
        before = self._activity()
        self._send(self.submitter.due(self.now_ms))
        for index in self.rng.sample(range(2), 2):
            if not self._processes[index].paused:
                self._turn(index)
        try:
            for round_ in self._subscription.rounds(follow=False):
                self.submitter.hear(round_, self.now_ms)
        except Unavailable:
            self.counts["retries"] += 1
        return before != self._activity()

    def _activity(self):
        # A follower may raise an outage long after it struck, so a retry counts too.
        return self.counts.total(), self.broker.epoch, list(map(len, self.broker.slots.values()))

    def _turn(self, index):
        process = self._processes[index]
        if not self._leads(process) and (not self._chances or self.rng.random() < 0.4):
            process.seat.term = 0
        leader = process.contender.scheduler
        unread = (
            leader.ledger.round if leader and leader.confirmed_round < leader.ledger.round else 0
        )
        try:
            if self.happens("crash between rounds"):
                raise Crash
            if step := process.contender.turn():
                number, time_ms = step.record.number, step.record.time_ms
                is_overlapped = process.contender.scheduler.confirmed_round < number
                self.counts["overlapped rounds"] += is_overlapped
                assert -MAX_SKEW_MS <= time_ms - self.broker.clock_ms() <= self._lead_ms(), (
                    f"round {number} has a wrong time"
                )
        except Fenced:
            self.counts["fenced"] += 1
        except (Unavailable, CommitUnknown) as error:
            self.counts["retries"] += 1
            if f"round {unread} was torn," in str(error) and leader.ledger.round > unread:
                self.counts["torn while the next was decided"] += 1
        except Crash:
            process.seat.resign()
            self._processes[index] = Process(self)

    def _lead_ms(self):
        """How far ahead the pool may be. One that began ahead shows no leap, so it stands still."""
        first = next(envelopes(self.log))[2]
        began_ahead = self.counts["all clocks ahead"] and first.time_ms > self.now_ms + MAX_SKEW_MS
        return MAX_SKEW_MS + (_SHARED_ERROR_MS if began_ahead else 0)

    def _subscribe(self, start):
        # What `Pool.rounds` makes, but kept between calls, as it is while following.
        position = find_round(self.log, start) if start else 0
        return _Subscription(FaultyLog(self.broker, self.happens), position, start, None)

    def _send(self, events):
        send(self.log, *events)

    def _judge(self):
        with closing(RoundReader(self.log)) as reader:
            rounds = list(reader.read())
        self.counts["rounds"] = len(rounds)
        self.counts["torn rounds"] = len(list(envelopes(self.log))) - len(rounds)
        self.counts["snapshots"] = sum(whole.record.snapshot is not None for whole in rounds)
        times_ms = [whole.record.time_ms for whole in rounds]
        self.counts["times turned back"] = sum(map(gt, times_ms, times_ms[1:]))
        assert self.counts["times turned back"] <= self.counts["all clocks ahead"]
        assert times_ms[-1] <= self.now_ms + self._lead_ms(), "the last round's time is still ahead"
        self._count_repairs()
        decided = [(each.hash, each.changes()) for each in rounds if each.record.decisions.count]
        heard = [(each.hash, list(each.changes)) for each in self.submitter.rounds]
        assert heard == decided, "the consumer didn't hear exactly what was committed"
        assert sum(each.record.rejects.count for each in rounds) == self._garbage
        ends = {span.topic: span.end for span in rounds[-1].record.inputs}
        assert ends == self.log.ends(INPUTS), "some input was never read"
        self._judge_ledgers()
        self._judge_replay()

    def _judge_ledgers(self):
        with closing(Replica(self.log)) as cold:
            cold.catch_up()
        expected = list(cold.state.ledger.dump())
        for process in self._processes:
            assert list(process.contender._replica.state.ledger.dump()) == expected

    def _judge_replay(self):
        verdict = replay(self.log)
        assert verdict.verified, verdict.fault
        assert len(verdict.void_rounds) == self.counts["torn rounds"]

    def _count_repairs(self):
        attempts = [(envelope.hash, record) for _, envelope, record in envelopes(self.log)]
        decided = Counter(hash_ for hash_, record in attempts if record.decisions.count)
        self.counts["records of orphans"] = sum(not each.input_digest for _, each in attempts)
        self.counts["repeated rounds"] = sum(count > 1 for count in decided.values())
        filler = encode(Fragment(data=b"", last=False))
        written = [each.value for topic in PARTS for each in self.log.read(topic)]
        self.counts["completed commits"] = written.count(filler)
