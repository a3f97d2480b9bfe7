"""Restoring and archiving in process, under a test's clock."""

from contextlib import closing

from fairtide.audit.archiving import opened_archive
from fairtide.audit.export import export
from fairtide.audit.lineage import replay_source
from fairtide.audit.replay import replay
from fairtide.audit.restore import read_source, restore
from fairtide.log.folder.archive import archived_in, open_folder, read_entry
from fairtide.views.log_query import LogQuery
from fairtide.views.records.usage import Grouping
from fairtide.views.usage import carry
from support.memory_log import MemoryLog
from support.views import flat


def exported(log, folder, *rounds):
    export(log, folder, *rounds)
    return folder


def restored(folder, now_ms, log=None):
    log = log or MemoryLog()
    restore(read_source(folder, carry), log, lambda: now_ms)
    return log


def replayed_across(log, folder):
    exports = archived_in(folder) or [read_entry(folder)]
    return replay_source(log, replay(log), exports, carry, None)


def archive(log, folder, trim_before_ms=None, drop_before_ms=None, behind=lambda _: [], **options):
    """Returns what was exported, trimmed and deleted."""
    with opened_archive(folder, log, carry) as kept:
        added = kept.extend(**options)
        trimmed = trim_before_ms and kept.trim(trim_before_ms, behind)
        return added, trimmed, drop_before_ms and kept.drop_exports(drop_before_ms)


def usage_of(log, at=""):
    """The figures, and the causes of the gaps."""
    usage = LogQuery(log, at).usage()
    return flat(usage), [gap.cause.value for gap in usage.gaps]


def charges(log):
    """By namespace too, and with the work that was lost to preemption."""
    return LogQuery(log).usage(by=list(Grouping)).rows


def usage_in(folder, at=""):
    with closing(open_folder(folder)) as log:
        return usage_of(log, at)
