"""The running index: placed pods, in the order in which a search for victims wants them."""

from bisect import bisect_left, insort
from collections import defaultdict

from fairtide.ledger.containers.entries import Entry, drop, merge
from fairtide.ledger.state.objects import Gang, Pod
from fairtide.ledger.state.profiles import Profile
from fairtide.ledger.state.queues import Queue


class Lane:
    """A gang's placed members by age, or a leaf's other placed pods of one profile by start.

    A pod gets its entry only when someone looks, which a standby or a pool with room never does.
    """

    __slots__ = ("_youngest", "entries", "key", "queue", "rank", "unsorted")

    def __init__(self, queue: Queue, rank: int, key: Gang | Profile) -> None:
        self.queue, self.rank, self.key = queue, rank, key
        self.entries: list[Entry] = []
        self.unsorted: dict[Pod, str] = {}  # each with its node's id
        self._youngest: Entry = ()  # a seniority that none of the entries passes, once asked for

    def in_order(self) -> list[Entry]:
        """All its pods. An entry starts with the pod's start (0 in a gang) and its age."""
        if self.unsorted:
            new: list[Entry] = []
            for pod, node_id in self.unsorted.items():
                # Among equals, a node's pods lie together, so that a search for victims ends soon.
                since_ms, place = (0, "") if pod.gang else (pod.work_since_ms, node_id)
                pod.entry = (since_ms, pod.age_ms, place, pod.event.name, pod.id, pod)
                new.append(pod.entry)
            merge(self.entries, new)
            if self._youngest:
                self._youngest = max(self._youngest, *[pod.seniority for pod in self.unsorted])
            self.unsorted.clear()
        return self.entries

    def may_have_younger(self, seniority: Entry) -> bool:
        """False only if no pod of it is younger."""
        entries = self.in_order()
        self._youngest = self._youngest or max([entry[-1].seniority for entry in entries])
        return self._youngest > seniority


class RunningIndex:
    """The pods that stay on their nodes. Those that are taken out leave their lanes at `sort`."""

    def __init__(self) -> None:
        self.lanes_of: dict[Queue, dict[int, dict[Gang | Profile, Lane]]] = {}  # by leaf and rank
        self.leaves_by_rank: dict[int, set[Queue]] = {}
        self.ranks: list[int] = []  # the keys of that, from the lowest
        self._leaving: defaultdict[Lane, list[Entry]] = defaultdict(list)

    def add(self, pod: Pod, queue: Queue, node_id: str) -> None:
        """Enter a pod that is in no index."""
        rank, key = pod.profile.rank, pod.gang or pod.profile
        try:
            lane = self.lanes_of[queue][rank][key]
        except KeyError:
            lane = Lane(queue, rank, key)
            self.lanes_of.setdefault(queue, {}).setdefault(rank, {})[key] = lane
            if rank not in self.leaves_by_rank:
                insort(self.ranks, rank)
            self.leaves_by_rank.setdefault(rank, set()).add(queue)
        pod.is_ranked, lane.unsorted[pod] = True, node_id

    def remove(self, pod: Pod) -> None:
        """Take out a pod, whose queue, profile and gang are those that it was entered with."""
        assert pod.queue is not None
        lane = self.lanes_of[pod.queue][pod.profile.rank][pod.gang or pod.profile]
        gone = self._leaving[lane]
        if pod.entry is None:
            del lane.unsorted[pod]
        else:
            gone.append(pod.entry)
        pod.is_ranked, pod.entry = False, None

    def sort(self) -> None:
        """Bring the entries up to date, and drop the lanes that are empty."""
        for lane, gone in self._leaving.items():
            if gone:
                drop(lane.entries, gone)
            if not (lane.entries or lane.unsorted):
                self._close(lane)
        self._leaving.clear()

    def _close(self, lane: Lane) -> None:
        by_rank = self.lanes_of[lane.queue]
        del by_rank[lane.rank][lane.key]
        if not by_rank[lane.rank]:
            del by_rank[lane.rank]
            self.leaves_by_rank[lane.rank].remove(lane.queue)
            if not self.leaves_by_rank[lane.rank]:
                del self.leaves_by_rank[lane.rank], self.ranks[bisect_left(self.ranks, lane.rank)]
            if not by_rank:
                del self.lanes_of[lane.queue]
