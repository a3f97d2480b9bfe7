"""The real ledger and engine, beside a restarted twin, the reference mode and the checker."""

from collections import defaultdict

from fairtide.audit.checker import Checker
from fairtide.engine import Engine
from fairtide.ledger import Ledger
from fairtide.model.errors import InputError
from fairtide.model.rows import LineRow, NodeRow, NodeTypeRow, PodRow, QueueRow, ShareRow

START_MS = 1_800_000_000_000


class Pool:
    def __init__(self):
        self.now_ms = START_MS
        self.ledger = Ledger()
        self.inbox = []
        self.rows = defaultdict(dict)  # as a reader of the `ledger` topic has them, by type
        self.result = None
        self._checker = Checker()
        self.restart()

    def restart(self):
        self.ledger = Ledger.load(self.ledger.dump())
        self._engine, self._refresh = Engine(self.ledger), True

    def round(self, *, fold_only=False):
        """Decide on the inbox. Returns why events were rejected, and the changes."""
        number, twin = self.ledger.round + 1, Ledger.load(self.ledger.dump())
        plain = Ledger.load(self.ledger.dump())
        for ledger in (self.ledger, twin, plain):
            ledger.begin_round(number, self.now_ms)
        accepted, rejections = [], []
        for event in self.inbox:
            try:
                self.ledger.fold(event)
            except InputError as error:
                rejections.append(str(error))
            else:
                twin.fold(event)
                plain.fold(event)
                accepted.append(event)
        self.inbox = []
        refresh, self._refresh = self._refresh, False
        result = self.result = self._engine.decide(refresh=refresh, fold_only=fold_only)

        again = Engine(twin).decide(refresh=True, fold_only=fold_only)
        assert again.changes == result.changes, "a restart changes the decisions"
        assert again.report == result.report, "a restart changes the report"
        assert again.next_deadline_ms == result.next_deadline_ms, "a restart changes the deadline"
        assert list(twin.dump()) == list(self.ledger.dump()), "a restart changes the ledger"
        reference = Engine(plain, reference=True).decide(refresh=True, fold_only=fold_only)
        assert reference[:4] == again[:4], "a shortcut changes the outcome"
        decided = (result.changes, result.rows, result.report)
        assert (
            self._checker.check(number, self.ledger.now_ms, accepted, *decided, refresh=refresh)
            == []
        )

        self._read(result.rows, refresh)
        return rejections, result.changes

    def _read(self, rows, refresh):
        for kind in (NodeTypeRow, QueueRow, ShareRow, LineRow) if refresh else ():
            self.rows[kind].clear()
        for row in rows:
            key = row.name if isinstance(row, NodeRow | QueueRow | ShareRow) else row.id
            if row.deleted or (isinstance(row, PodRow) and row.state == "ended"):
                self.rows[type(row)].pop(key, None)
            else:
                self.rows[type(row)][key] = row
