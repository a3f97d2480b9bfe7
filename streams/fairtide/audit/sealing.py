"""Taking exports into an archive: each is replayed, tied to the others, and given its usage."""

from collections.abc import Sequence
from contextlib import closing
from itertools import pairwise

from msgspec.structs import replace

from fairtide.audit.lineage import Usage, check_link, source_of, usage_before
from fairtide.audit.replay import Progress, replay, require_verified
from fairtide.log.folder.archive import Entry, chain_of, histories_of, seal, stored_usage, unseal
from fairtide.log.folder.log import FolderLog
from fairtide.log.links import link_of, usage_in
from fairtide.model.errors import FairtideError


def sealed_chain(found: Sequence[Entry], usage: Usage, progress: Progress | None) -> list[Entry]:
    """The chain of a folder's exports, once those that were put there by hand are sealed.

    All that follow such a one are verified again, so that they are tied to it and count its usage.
    """
    chain = chain_of(found)
    first_new = next((i for i, entry in enumerate(chain) if not entry.is_sealed), len(chain))
    done, left, paths = chain[:first_new], chain[first_new:], {entry.path for entry in chain}
    displaced = [entry for entry in found if entry.is_sealed and entry.path not in paths]
    for before, entry in pairwise([*done[-1:], *left]):
        _require_no_hole(before, entry)
    for entry in left:
        counted = verify(entry, done, usage, progress, displaced)
        for later in left[1:] if entry is left[0] else ():  # first, in case this run is killed
            unseal(later)
        seal(entry, counted)
        done.append(replace(entry, is_sealed=True))
    return done


def verify(
    entry: Entry,
    chain: Sequence[Entry],
    usage: Usage,
    progress: Progress | None,
    displaced: Sequence[Entry] = (),
) -> bytes | None:
    """Raises unless the export can follow the chain. Returns the usage that it is to store."""
    first, last, others = entry.range.first_round, entry.range.last_round, [*chain[-1:], *displaced]
    ends = {each.range.last_round: each.range.last_hash for each in others}
    expect = {number: hash_ for number, hash_ in ends.items() if first <= number <= last}
    for before in chain[-1:]:
        _require_no_hole(before, entry)
    with closing(FolderLog(entry.path)) as copy:
        require_verified(replay(copy, expect=expect, progress=progress), entry.path)
        link = link_of(copy)
    counts = []
    if link:
        counts.append(usage_in(link))
        if source := source_of(link, chain):
            counts.append(check_link(link, source, usage))
    elif chain and first > 1:
        counts.append(usage_before(entry, histories_of(chain)[-1], usage))
    # An export that this one replaces may have the only count of rounds that have been dropped.
    counts += [stored_usage(e.path) for e in (*others, entry) if e.range.first_round == first]
    return min(filter(None, counts), key=usage.first_counted_ms, default=None)


def _require_no_hole(before: Entry, entry: Entry) -> None:
    if before.range.last_round < entry.range.first_round and not entry.range.restored_from:
        raise FairtideError(
            f"no export leads from {before.path} to {entry.path}; put the missing one there, "
            "or move the earlier ones away"
        )
