"""Counting what each leaf queue and its namespaces hold. What can't be known becomes a gap."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing

from msgspec.structs import replace

from fairtide.core import LedgerView
from fairtide.formats.times import DAY_MS
from fairtide.log.codec import Codec
from fairtide.log.contract import Log
from fairtide.log.folder.archive import carried_usage
from fairtide.log.links import link_record
from fairtide.log.ranges import last_whole_round
from fairtide.log.rounds import find_round
from fairtide.log.topics import Topic
from fairtide.model.quantity import Amounts, add_amounts, parse_amounts
from fairtide.model.rounds import RoundRecord
from fairtide.model.rows import OWN_PODS_SUFFIX, PodRow, QueueRow
from fairtide.views.board import Board
from fairtide.views.reading.rounds import records_before, replica_for, snapshot_for
from fairtide.views.reading.sieve import Sieve, text_of
from fairtide.views.records.usage import Gap, GapCause
from fairtide.views.usage.accounts import LOST, Account, Coverage, Day, account_key, all_days
from fairtide.views.usage.carried import unpack
from fairtide.views.usage.holdings import Holdings


class Meter:
    """A round that an account has seen changes nothing, so rounds may be read again."""

    def __init__(
        self,
        log: Log,
        accounts: Iterable[Account] = (),
        coverage: Coverage | None = None,
        stored_days: Callable[[], Iterable[Day]] = tuple,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        self.accounts = {account.key: account for account in accounts}
        self.coverage = coverage or Coverage()
        self.changed: set[str] = set()  # accounts that aren't stored yet
        self.days: dict[str, Day | None] = {}  # likewise; `None` deletes
        self._log, self._stored_days, self._on_progress = log, stored_days, on_progress
        self._holdings, self._has_begun = Holdings(), False

    def follow(self, record: RoundRecord, ledger: LedgerView, pod_ids: Iterable[str]) -> None:
        """See every round of a replica, and the pods that it changed, before `take`."""
        self._holdings.take(record, ledger, pod_ids)

    def take(self, board: Board, names: Iterable[str]) -> None:
        """Note the allocations of these queues, and of all namespaces, after the board's round."""
        if (record := board.record) is None or record.number < self.coverage.round:
            return
        # Counting starts after the first round, so that round's losses belong to what came before.
        losses = self._holdings.lost if 0 < self.coverage.round < record.number else {}
        has_gap = self._advance(record.number, record.time_ms, record.previous_hash)
        payers = self._holdings.changed
        if has_gap or record.refresh or not self._has_begun:
            known = self.accounts.values()
            names = [*board.queues, *(each.queue for each in known if each.namespace is None)]
            parts = {(each.queue, each.namespace) for each in known if each.namespace is not None}
            payers = {*payers, *self._holdings.held, *parts}
        self._has_begun = True
        for label in {name.removesuffix(OWN_PODS_SUFFIX) for name in names}:
            row = board.queues.get(label + OWN_PODS_SUFFIX) or board.queues.get(label)
            self._note(
                record, label, None, parse_amounts(row.allocated) if row and row.leaf else {}
            )
        for payer in payers:
            self._note(record, *payer, dict(self._holdings.held.get(payer, {})), losses.get(payer))

    def count(self, first_round: int, end: int) -> None:
        """Take the log's rounds from a number, or as soon after it as can be, to a position."""
        if not first_round and self.take_carried(end):
            first_round = self.coverage.round + 1
        log, board, start = self._log, Board(), find_round(self._log, first_round) + 1
        if snapshot_for(log, start) >= end:
            return
        sieve = Sieve(Codec(log))
        with closing(replica_for(log, start)) as replica:
            for whole in replica.follow(end):
                messages = whole.values[Topic.LEDGER]
                queues, _ = board.take(whole.record, sieve.rows(messages, QueueRow))
                pod_ids = [text_of(name) for _, name in sieve.raw(messages, PodRow)]
                self.follow(whole.record, replica.state.ledger, pod_ids)
                if whole.record.number >= first_round:
                    self.take(board, queues)
                self._on_progress()

    def take_carried(self, end: int) -> bool:
        """Before any round: start with the usage that the log carries from before a position."""
        if data := carried_usage(self._log, end):
            carried = unpack(data)
            self.accounts = {account.key: account for account in carried.accounts}
            self.days = {day.key: day for day in carried.days}
            self.coverage, self.changed = carried.coverage, set(self.accounts)
        return bool(data)

    def closed_days(self) -> list[Day]:
        days = {each.key: each for each in self._stored_days()} | self.days
        return list(filter(None, days.values()))

    def fill_gaps(self, exports: Sequence[Log]) -> None:
        """Each gap shrinks from its end, where a hash ties an export to the pool's own history."""
        left, gaps = list(self.coverage.gaps), list[Gap]()
        while left:
            gap = left.pop()
            tries = (self._fill(gap, each) for each in exports if gap.cause is GapCause.TRIMMED)
            if (rest := next((each for each in tries if each is not None), None)) is None:
                gaps.insert(0, gap)
            else:
                left += rest
        self.coverage = replace(self.coverage, gaps=tuple(gaps))

    def _fill(self, gap: Gap, export: Log) -> list[Gap] | None:
        """What remains of the gap, or `None` if the export lacks its end."""
        last = last_whole_round(export, find_round(export, gap.before_round))
        if last is None or last.hash != gap.last_hash:
            return None
        meter = Meter(export, on_progress=self._on_progress)
        meter.count(gap.after_round, last.offset + 1)
        if not meter.coverage.round:
            return None
        meter._advance(gap.before_round, gap.until_ms, gap.last_hash)
        for each in all_days(meter.closed_days(), meter.accounts.values(), gap.until_ms):
            day = replace(each, filled_before=gap.before_round)
            self.days[day.key] = day
        return [
            each
            if each.after_round
            else replace(each, after_round=gap.after_round, from_ms=gap.from_ms)
            for each in meter.coverage.gaps
            if each.before_round > gap.after_round and each.until_ms != gap.from_ms
        ]

    def _advance(self, number: int, time_ms: int, previous_hash: str) -> bool:
        """Move on to a round. Returns whether a gap lies before it, and so nobody holds a thing."""
        last = self.coverage
        gap = Gap(
            cause=GapCause.TRIMMED,
            from_ms=last.time_ms if last.round else None,
            until_ms=time_ms,
            after_round=last.round,
            before_round=number,
            last_hash=previous_hash,
        )
        has_gap, gaps = number > last.round + 1, last.gaps
        if has_gap and last.round and (link := link_record(self._log)) and last.round < link.number:
            gap = replace(gap, cause=GapCause.LOST)
        if time_ms < last.time_ms and (has_gap or self._has_counted_past(number, time_ms)):
            has_gap, gaps = True, self._take_back(gap)
        elif has_gap:
            self._stop_all(last.time_ms)
            gaps += (gap,)
        if has_gap:
            gaps = tuple(each for each in gaps if each.from_ms != each.until_ms)
        self.coverage = Coverage(number, time_ms, gaps)
        return has_gap

    def _has_counted_past(self, number: int, time_ms: int) -> bool:
        """If no allocation changed while the clock was ahead, nothing stored is wrong."""
        accounts = self.accounts.values()
        if any(each.round >= number for each in accounts):
            return False  # the round is being read again
        times_ms = [*(a.since_ms for a in accounts), *(gap.until_ms for gap in self.coverage.gaps)]
        return max(times_ms, default=0) > time_ms

    def _take_back(self, gap: Gap) -> tuple[Gap, ...]:
        """The clock was ahead, so the latest rounds' true times are unknown. Returns all gaps.

        What was counted since the last round with a credible time is counted again from the log,
        and subtracted. Where the log has lost that round, the present day is dropped whole.
        """
        good, excess = self._excess(gap)
        cut_ms = good.time_ms if good else gap.until_ms - gap.until_ms % DAY_MS
        cut_day, closed = cut_ms // DAY_MS, self.closed_days()
        counted = self._held_on(cut_day, closed) if good else {}
        wrong = {label for label, each in self.accounts.items() if each.since_ms > cut_ms}
        for day in closed:
            is_reopened = day.day == cut_day and day.account in wrong and not day.filled_before
            if day.day * DAY_MS >= cut_ms or is_reopened:
                self.days[day.key] = None
        for label in wrong:
            held = dict(counted.get(label, {}))
            add_amounts(held, excess.get(label, {}), -1)
            account = self.accounts[label]
            self.accounts[label] = replace(
                account, since_ms=cut_ms, allocated={}, earlier_today=held
            )
        self.changed |= wrong
        self._stop_all(cut_ms)
        gap = replace(
            gap, cause=GapCause.CLOCK, from_ms=cut_ms, after_round=good.number if good else 0
        )
        earlier = [each for each in self.coverage.gaps if each.until_ms <= cut_ms]
        for each in self.coverage.gaps[len(earlier) :][:1]:
            if each.from_ms is None or each.from_ms < cut_ms:
                gap = replace(gap, from_ms=each.from_ms, after_round=each.after_round)
        return (*earlier, gap)

    def _excess(self, gap: Gap) -> tuple[RoundRecord | None, dict[str, Amounts]]:
        """The last round with a credible time, and what was counted after it on that day."""
        end, later = find_round(self._log, gap.before_round), gap.before_round
        for _, _, good in records_before(self._log, end):
            if good.time_ms <= gap.until_ms and good.number < later:  # else a torn attempt
                break
            later = good.number
            self._on_progress()
        else:
            return None, {}
        again = Meter(self._log, on_progress=self._on_progress)
        again.count(good.number, end)
        gaps = (*self.coverage.gaps, *again.coverage.gaps)
        is_whole = again.coverage.round == self.coverage.round
        if not is_whole or any(each.before_round > good.number for each in gaps):
            return None, {}
        return good, again._held_on(good.time_ms // DAY_MS, again.closed_days())

    def _held_on(self, day: int, closed: Iterable[Day]) -> dict[str, Amounts]:
        end_ms = min(self.coverage.time_ms, (day + 1) * DAY_MS)
        accounts = [each for each in self.accounts.values() if each.since_ms < (day + 1) * DAY_MS]
        days = all_days(closed, accounts, end_ms)
        return {
            each.account: each.held for each in days if (each.day, each.filled_before) == (day, 0)
        }

    def _stop_all(self, time_ms: int) -> None:
        for account in list(self.accounts.values()):
            if account.allocated:
                self._allocate(account, account.round, max(time_ms, account.since_ms), {})

    def _note(
        self,
        record: RoundRecord,
        queue: str,
        namespace: str | None,
        allocated: Amounts,
        lost: Amounts | None = None,
    ) -> None:
        key = account_key(queue, namespace)
        account = self.accounts.get(key) or Account(queue, namespace=namespace)
        if account.round < record.number and (lost or account.allocated != allocated):
            self._allocate(account, record.number, record.time_ms, allocated)
            losses = {LOST + name: amount for name, amount in (lost or {}).items()}
            add_amounts(self.accounts[key].earlier_today, losses)

    def _allocate(self, account: Account, number: int, time_ms: int, allocated: Amounts) -> None:
        days = {each.day: each for each in account.days_until(time_ms)}
        today = days.pop(time_ms // DAY_MS, None)
        self.days |= {each.key: each for each in days.values()}
        self.accounts[key := account.key] = replace(
            account,
            round=number,
            since_ms=time_ms,
            allocated=allocated,
            earlier_today=today.held if today else {},
        )
        self.changed.add(key)
