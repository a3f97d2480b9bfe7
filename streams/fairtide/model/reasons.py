"""Every named reason, with the sentence that explains it."""

from enum import StrEnum


class Explained(StrEnum):
    """A name that comes with a sentence."""

    sentence: str

    def __new__(cls, name: str, sentence: str = "") -> "Explained":
        """Keep the name as the value, and the sentence beside it."""
        member = str.__new__(cls, name)
        member._value_ = name
        member.sentence = sentence
        return member


class Wait(Explained):
    """Why a pod waits."""

    NO_NODE_FITS = "no-node-fits", "no node has room for it now"
    NEVER_FITS = "never-fits", "no node could hold it, even when empty"
    AWAITING_ROOM = "awaiting-room", "pods that are stopping still use room that it needs"
    QUEUE_LIMIT = "queue-limit", "it would take its queue over a limit"
    CLASS_CAP = "class-cap", "it would take its queue over the cap for its priority class"
    SLACK_LIMIT = "slack-limit", "it would take its queue over the limit on spare capacity"
    STATIC_RESERVATION = "static-reservation", "the free room is reserved for another queue"
    ROUND_LIMIT = "round-limit", "the scheduler takes on only so much at a time"
    EVICTION_RATE = "eviction-rate", "making room for it would stop too many pods in one minute"
    DISRUPTION_BUDGET = "disruption-budget", "a disruption budget protects the pods in its way"
    TIME_LIMIT = "time-limit-too-long", "its time limit is longer than its queue allows"
    TIMED_OUT = "timed-out", "it, or the pod that it replaces, ran past its time limit"
    NOT_STOPPING = "not-stopping", "its queue has jobs that were told to stop, and haven't"
    UNKNOWN_QUEUE = "unknown-queue", "its queue doesn't exist, or holds only other queues"
    NOT_ADMITTED = "not-admitted", "its queue isn't open to its namespace or priority class"
    GANG_INCOMPLETE = "gang-incomplete", "its gang starts together, and too few members are ready"
    GANG_MISMATCH = "gang-mismatch", "the pods of its gang have different settings"
    GANG_GROUP_MISSING = "gang-group-missing", "the PodGroup that it names doesn't exist yet"
    INVALID_TOPOLOGY = "invalid-topology", "the topology that it asks for can't be met as written"
    SEARCH_GAVE_UP = "search-gave-up", "the scheduler gave up looking for a way to fit its gang"
    PLACEHOLDER = "placeholder", "it only stands in for a member, and its gang doesn't need it"
    BACKING_OFF = "backing-off", "its last start failed, so it pauses before the next try"
    CLUSTER_NOT_READY = "cluster-not-ready", "the scheduler is out of touch with its cluster"
    PAUSED = "paused", "an operator has paused scheduling"
    CATCHING_UP = "catching-up", "the scheduler is still reading a backlog of events"
    TERMINATING = "terminating", "it is being deleted"
    GATED = "scheduling-gated", "a scheduling gate or its workload holds it back"
    UNBOUND_VOLUME = "unbound-volume", "one of its volume claims has no volume yet"
    UNUSABLE_CLAIM = "unusable-claim", "one of its resource claims can't be given devices"
    INVALID = "invalid-annotation", "one of its labels or annotations is malformed"
    UNSUPPORTED = "unsupported-constraint", "it has a constraint that Fairtide doesn't understand"


# Ends the detail of a limit that no amount of waiting gets a unit under.
ALONE = ", which it passes alone, so it can never start"
# Details of a gang's verdicts, which its explanation tells apart.
HANDOVER = "a placeholder keeps room for it"
IN_THE_ROLE = " can start in the role "
NO_LEADER = "a member that is unlike most of it can't start"
PRODUCER_REASONS = frozenset(
    {Wait.GATED, Wait.UNBOUND_VOLUME, Wait.UNUSABLE_CLAIM, Wait.INVALID, Wait.UNSUPPORTED}
)


class Cause(Explained):
    """Why a pod was preempted, or its placement withdrawn."""

    PRIORITY = "priority", "a pod of higher priority needed its room"
    FAIR_SHARE = "fair-share", "its queue had more than its fair share, and another needed room"
    RESERVATION = "reservation", "another queue took back the reserved room that it was using"
    GUEST = "guest", "it borrowed room that was kept for another pod, which can now start"
    TIMED_OUT = "timed-out", "it ran past its time limit"
    YIELDED = "yielded", "it ran on spare capacity, and an ordinary pod needed the room"
    REVOKED = "revoked", "it ran on spare capacity, which its node no longer has"
    GANG_RELEASED = "gang-released", "its gang lost members, and they weren't replaced in time"
    HANDED_OVER = "handed-over", "it was a placeholder, and the pod that it stood for has come"
    BIND_FAILED = "bind-failed", "it could not be bound or started"
    BIND_OVERDUE = "bind-overdue", "it wasn't bound in time"
    VICTIMS_STAYED = "victims-stayed", "the pods whose room it was given didn't stop"
    NODE_OVERFULL = "node-overfull", "its node filled up before it was bound"
    NODE_GONE = "node-gone", "its node was deleted, or closed to it, before it was bound"
    GANG_WITHDRAWN = "gang-withdrawn", "other members of its gang couldn't start"


# After these a pod pauses before its next placement. After any other but a handover, it remembers
# a preemption.
PLACEMENT_FAILURES = frozenset(
    {
        Cause.BIND_FAILED,
        Cause.BIND_OVERDUE,
        Cause.VICTIMS_STAYED,
        Cause.NODE_OVERFULL,
        Cause.NODE_GONE,
        Cause.GANG_WITHDRAWN,
    }
)


class Exclusion(Explained):
    """Why a node doesn't take a pod. Each node counts under the first that applies."""

    OTHER_CLUSTER = "other-cluster", "in a cluster that the pod can't use"
    CLUSTER_NOT_READY = "cluster-not-ready", "in a cluster that isn't synced, or is silent"
    CORDONED = "cordoned", "cordoned"
    TAINT = "taint", "has a taint that the pod doesn't tolerate"
    SELECTOR = "selector", "doesn't match the pod's node selector or affinity"
    NO_TOPOLOGY = "no-topology", "lacks the label of a topology level"
    NO_DEVICES = "no-such-devices", "has no devices or volumes that meet the pod's claims"
    TOO_SMALL = "too-small", "too small, even when empty"
    GANG_DOMAIN = "gang-domain", "outside the cluster or domain of the pod's gang"
    FLAVOR = "flavor", "of a flavor that the pod's queue may take no more of"
    INSUFFICIENT = "insufficient", "has too little free"
    DEVICES = "devices-taken", "has the devices or volumes that the pod needs in use"
    ATTACH_LIMIT = "attach-limit", "can attach no more of the pod's volumes"
    VOLUME_IN_USE = "volume-in-use", "can't mount a ReadWriteOncePod volume that another pod has"
    HOST_PORT = "host-port", "has a host port in use"
    SPREAD = "spread", "would break the pod's topology spread"
    POD_AFFINITY = "pod-affinity", "has none of the pods that it must be near"
    POD_ANTI_AFFINITY = "pod-anti-affinity", "is near a pod that it must keep away from"
    HELD = "held", "has its free room held for a pod or gang that has waited long"


class Ending(Explained):
    """Why a round ended."""

    IDLE = "all-placed", "no pod is left waiting"
    NOTHING_FITS = "nothing-more-fits", "no waiting pod can start"
    ROUND_LIMIT = "round-limit", "it reached the limit of one round"
    CATCHING_UP = "catching-up", "it only read a part of a backlog of events"
    PAUSED = "paused", "an operator has paused scheduling"
