"""What to do or look at, for each reason and cause. Unlike advice, a hint promises no start."""

from fairtide.model.reasons import Cause, Wait

_BY_ITSELF = "This passes by itself."
_PLACED_AGAIN = "It waits for another place by itself."

# A lack of room has none: what would help depends on the nodes.
WAIT_HINTS = {
    Wait.AWAITING_ROOM: "Look again once the pods that are stopping have gone.",
    Wait.QUEUE_LIMIT: "Compare what it asks for with that limit, which an operator sets.",
    Wait.CLASS_CAP: "Check its priority class, or ask an operator about the cap.",
    Wait.SLACK_LIMIT: "Ask an operator about the queue's slack_limit_percent.",
    Wait.STATIC_RESERVATION: "Ask an operator about that queue's static reservation.",
    Wait.ROUND_LIMIT: "If this lasts, ask an operator about the policy's limits on a round.",
    Wait.EVICTION_RATE: "If this lasts, ask an operator about max_evictions_per_minute.",
    Wait.DISRUPTION_BUDGET: "If this lasts, ask the owner of that PodDisruptionBudget.",
    Wait.TIME_LIMIT: "Shorten its fairtide.io/time-limit.",
    Wait.TIMED_OUT: "Delete this pod, and its owner's next one starts with a fresh limit.",
    Wait.NOT_STOPPING: "Stop those jobs and say so, or end them.",
    Wait.UNKNOWN_QUEUE: "Correct its label fairtide.io/queue; `fairtide queues` lists the queues.",
    Wait.NOT_ADMITTED: "Check its queue and priority class, or ask an operator for access.",
    Wait.GANG_INCOMPLETE: "Check that all the members exist, and why the others wait.",
    Wait.GANG_MISMATCH: "Give them all the same queue, priority and gang settings.",
    Wait.GANG_GROUP_MISSING: "Create that PodGroup, or correct its name.",
    Wait.INVALID_TOPOLOGY: "Correct its topology annotations.",
    Wait.SEARCH_GAVE_UP: "If this lasts, ask an operator about gangs.max_search_steps.",
    Wait.PLACEHOLDER: "There is nothing to do.",
    Wait.BACKING_OFF: "If this repeats, look at why it failed.",
    Wait.CLUSTER_NOT_READY: "Ask an operator to check that cluster's bridge.",
    Wait.PAUSED: "Ask an operator when it will resume.",
    Wait.CATCHING_UP: _BY_ITSELF,
    Wait.TERMINATING: "It will never start; to run it, create it anew.",
    Wait.GATED: "Look at its schedulingGates, and at whether its workload is suspended.",
    Wait.UNBOUND_VOLUME: "Look at that PersistentVolumeClaim.",
    Wait.UNUSABLE_CLAIM: "Look at that ResourceClaim, and at what it names.",
    Wait.INVALID: "Correct that label or annotation.",
    Wait.UNSUPPORTED: "Remove that constraint, or use another scheduler.",
}
_WITHIN_RESERVATION = "Work that mustn't stop is safest within its queue's reservation."
_NOT_REVOCABLE = "If it mustn't stop, ask for cpu and memory in place of batch resources."
CAUSE_HINTS = {
    Cause.PRIORITY: "If it mustn't stop, give it a higher or a non-preemptible priority class.",
    Cause.FAIR_SHARE: _WITHIN_RESERVATION,
    Cause.RESERVATION: _WITHIN_RESERVATION,
    Cause.GUEST: "It won't be put in borrowed room again.",
    Cause.TIMED_OUT: "If it needs longer, submit it again with a longer time limit.",
    Cause.YIELDED: _NOT_REVOCABLE,
    Cause.REVOKED: _NOT_REVOCABLE,
    Cause.GANG_RELEASED: "Look at why its gang's lost members weren't replaced, or had to wait.",
    Cause.HANDED_OVER: "There is nothing to do.",
    Cause.BIND_FAILED: "Look at its Events, or at its submitter's log.",
    Cause.BIND_OVERDUE: "If this repeats, ask an operator to check the cluster's bridge.",
    Cause.VICTIMS_STAYED: _PLACED_AGAIN,
    Cause.NODE_OVERFULL: _PLACED_AGAIN,
    Cause.NODE_GONE: _PLACED_AGAIN,
    Cause.GANG_WITHDRAWN: "Look at the member that lost its place for another cause.",
}
# A gang's members go together and are given one cause, which may be true of only one of them.
_OF_A_GANG = {
    Cause.PRIORITY: "a pod of higher priority needed room that its gang used",
    Cause.GUEST: "its gang borrowed room that was kept for another pod, which can now start",
    Cause.TIMED_OUT: "a member of its gang ran past its time limit",
    Cause.YIELDED: "its gang ran on spare capacity, and an ordinary pod needed the room",
    Cause.REVOKED: "its gang ran on spare capacity, which one of its nodes no longer has",
    Cause.RESERVATION: "another queue took back reserved room that its gang was using",
}


def cause_in_words(cause: Cause, *, of_a_gang: bool) -> str:
    """Why a pod was stopped. It follows "because"."""
    return _OF_A_GANG.get(cause, cause.sentence) if of_a_gang else cause.sentence
