"""What a policy lets one team do. Each check raises `InputError` with the cause."""

from collections.abc import Iterable, Mapping

from fairtide.formats.words import some_of
from fairtide.model.errors import InputError, quoted
from fairtide.model.policy import Policy, TeamPolicy
from fairtide.model.queue_aliases import aliased
from fairtide.model.shape import Toleration
from fairtide.model.teams import is_within

_DEFAULT_NAMESPACE = "default"
_UNLISTED = TeamPolicy()
_NAMED = 8


class Grants:
    def __init__(self, policy: Policy, team: str) -> None:
        self.team = team
        self.policy = policy
        self.rules = policy.teams.get(team, _UNLISTED)
        branch = {name: each for name, each in policy.queues.items() if is_within(name, team)}
        parents = {name.rpartition(".")[0] for name in branch}
        # Where any queue may be named, a team that could make up children would use up the names.
        self._leaves = dict.fromkeys(sorted(branch.keys() - parents) if policy.queues else [team])
        listed = (name for _, each in sorted(branch.items()) for name in each.namespaces or ())
        self._namespaces = dict.fromkeys(self.rules.namespaces or listed) or {team: None}
        self._aliases: Mapping[str, str] = policy.queue_aliases()

    def place(self, queue: str, alias: str, namespace: str) -> tuple[str, str]:
        """The leaf and the namespace of a job that names these, or leaves them out."""
        if not self._leaves:
            raise InputError(f"the policy has no queue {self.team}")
        named = (alias if self._aliases else "") or queue
        if not named:
            if len(self._leaves) > 1:
                raise InputError(f"queue: give one of {self._leaves_in_words}")
            named = next(iter(self._leaves))
        namespace = self.namespace(namespace, self._aliases.get(named, named))
        leaf = aliased(namespace, named, self._aliases)
        # The scheduler will look the leaf up among the aliases again.
        for landing in (leaf, aliased(namespace, leaf, self._aliases)):
            if landing not in self._leaves:
                means = f" means {landing}, which" if landing != named else ""
                raise InputError(
                    f"queue: {quoted(named)}{means} is not a leaf queue of team {self.team}, "
                    f"which has {self._leaves_in_words}"
                )
        if not self._admits(leaf, namespace):
            raise InputError(f"namespace: queue {leaf} doesn't admit {quoted(namespace)}")
        return leaf, namespace

    def namespace(self, named: str, leaf: str = "") -> str:
        """By default `default` if it is granted, and else the first that the leaf admits."""
        if named and named not in self._namespaces:
            raise InputError(
                f"namespace: {quoted(named)} is not granted, only "
                f"{some_of(list(self._namespaces), _NAMED)} {self._key('namespaces')}"
            )
        if named or _DEFAULT_NAMESPACE in self._namespaces:
            return named or _DEFAULT_NAMESPACE
        admitted = (each for each in self._namespaces if self._admits(leaf, each))
        return next(admitted, next(iter(self._namespaces)))

    def priority(self, priority: int, class_name: str) -> int:
        """The number to forward, which must be safe even if its class is later taken away."""
        if class_name and class_name not in self.rules.priority_classes:
            raise InputError(
                f"priority_class: {quoted(class_name)} is not granted "
                f"{self._key('priority_classes')}"
            )
        most, listed = self.rules.max_priority, self.policy.priority_classes.get(class_name)
        is_replaced = listed is not None and listed.priority is not None
        if priority > most and priority and not is_replaced:
            raise InputError(f"priority: {priority} is above {most} {self._key('max_priority')}")
        return min(priority, most)

    def check_tolerations(self, tolerations: Iterable[Toleration]) -> None:
        for each in tolerations:
            if each.key not in self.rules.tolerations:
                what = quoted(each.key) if each.key else "one without a key"
                raise InputError(f"tolerations: {what} is not granted {self._key('tolerations')}")

    def require(self, flag: str, what: str) -> None:
        if not getattr(self.rules, flag):
            raise InputError(f"{what} is not granted {self._key(flag)}")

    def _admits(self, leaf: str, namespace: str) -> bool:
        while leaf:
            queue = self.policy.queues.get(leaf)
            if queue and queue.namespaces is not None and namespace not in queue.namespaces:
                return False
            leaf = leaf.rpartition(".")[0]
        return True

    @property
    def _leaves_in_words(self) -> str:
        return some_of(list(self._leaves), _NAMED)

    def _key(self, name: str) -> str:
        return f"(policy key teams.{self.team}.{name})"
