"""Sorted lists of pods, changed a batch at a time."""

from bisect import bisect_left, insort
from typing import Any

# What sorts a pod in its line or lane, then its id, and last the pod, which so never compares.
Entry = tuple[Any, ...]

# Up to so many changes, a binary search for each beats a pass over the whole list.
_FEW = 256


def drop(entries: list[Entry], gone: list[Entry]) -> None:
    """Take out these entries, which are all there, and which their pods no longer have."""
    count = len(gone)
    if count == len(entries) or max(gone) is entries[count - 1]:
        del entries[:count]
    elif count <= _FEW:
        for entry in gone:
            del entries[bisect_left(entries, entry)]
    else:
        entries[:] = [entry for entry in entries if entry[-1].entry is entry]


def merge(entries: list[Entry], new: list[Entry]) -> None:
    """Put in these entries, of which there is at least one."""
    new.sort()
    if not entries or entries[-1] < new[0]:
        entries += new
    elif len(new) <= _FEW:
        for entry in new:
            insort(entries, entry)
    else:
        entries += new
        entries.sort()
