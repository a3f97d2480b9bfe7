"""Which of its node's GPUs each run uses. Decisions say so only once some job shares a GPU."""

from collections import defaultdict
from itertools import chain, count, filterfalse, islice

from fairtide.model.changes import Decision
from fairtide.model.quantity import GPU, WHOLE_DEVICE, parse_amount


class DeviceNumbers:
    """A decision's number stands, unless a run that was given none is on that GPU."""

    def __init__(self) -> None:
        self._users: defaultdict[str, dict[int, int]] = defaultdict(dict)  # by node and GPU
        self._gpu_of: defaultdict[str, dict[str, int]] = defaultdict(dict)  # by node and number

    def take(self, node_id: str, placement: Decision, gpus: str) -> tuple[int, ...]:
        """For a run that starts, and asks for this quantity."""
        users = self._users[node_id]
        if numbers := [grant.device for grant in placement.devices if not grant.request]:
            return tuple(sorted(self._take_one(node_id, number) for number in numbers))
        wanted = -(-parse_amount(GPU, gpus) // WHOLE_DEVICE)
        taken = tuple(islice(filterfalse(users.__contains__, count()), wanted))
        users.update(dict.fromkeys(taken, 1))
        return taken

    def _take_one(self, node_id: str, number: str) -> int:
        users, gpu_of = self._users[node_id], self._gpu_of[node_id]
        if number not in gpu_of:
            gpu_of[number] = next(gpu for gpu in chain([int(number)], count()) if gpu not in users)
        users[gpu_of[number]] = users.get(gpu_of[number], 0) + 1
        return gpu_of[number]

    def give_back(self, node_id: str, gpus: tuple[int, ...]) -> None:
        """The run has ended."""
        users = self._users[node_id]
        for gpu in gpus:
            users[gpu] -= 1
            if not users[gpu]:
                del users[gpu]
        if gpu_of := self._gpu_of.get(node_id):
            self._gpu_of[node_id] = {number: gpu for number, gpu in gpu_of.items() if gpu in users}
