"""The sentences about roles and placeholders, and what a gang's verdicts say in their details."""

from collections.abc import Iterator

from fairtide.formats.times import moment_in_words
from fairtide.model.reasons import HANDOVER, IN_THE_ROLE, NO_LEADER, Wait
from fairtide.model.rows import PodState
from fairtide.views.records.pods import PodView
from fairtide.views.workload_names import gang_name, workload_name


def awaits_handover(reason: str, detail: str) -> bool:
    return reason == Wait.AWAITING_ROOM and detail == HANDOVER


def short_role(detail: str) -> str:
    """The role that an incomplete gang lacks members of, if its verdict names one."""
    return detail.partition(IN_THE_ROLE)[2]


def gang_wait(wait: Wait, detail: str) -> str:
    """What follows the pod's name, where the usual won't do."""
    if wait is Wait.PLACEHOLDER:
        return f"keeps no room, because {wait.sentence}"
    if awaits_handover(wait, detail):
        return "waits to take over the room that a placeholder keeps for it"
    if wait is Wait.NEVER_FITS and detail:  # only a gang's has one, and each pod may fit alone
        return "waits because its gang wouldn't fit even on empty nodes"
    if wait is Wait.GANG_INCOMPLETE and (role := short_role(detail)):
        return f"waits because its gang starts together, and is short of the role {role}"
    if wait is Wait.GANG_INCOMPLETE and detail == NO_LEADER:
        return "waits because its gang needs its leader, which can't start"
    return ""


def state_in_words(pod: PodView) -> str:
    """For a table, where `placed` would promise a bind."""
    return "keeping room" if pod.placeholder and pod.state is PodState.PLACED else pod.state


def placeholder_doing(pod: PodView) -> str:
    """Of one that doesn't wait."""
    since = moment_in_words(pod.since_ms)
    if pod.state is PodState.ENDED:
        return f"was a placeholder until {since}, and holds nothing"
    if pod.state is PodState.CLAIMING:
        return f"is a placeholder, and will keep room on {pod.node} once other pods have left"
    return f"is a placeholder, and has kept room on {pod.node} since {since}"


def belonging_notes(pod: PodView, reason: str) -> Iterator[str]:
    """What the pod is a part of."""
    name, is_live = workload_name(pod) or gang_name(pod), pod.state is not PodState.ENDED
    if name and (pod.workload or pod.role):
        role = f", in the role {pod.role}" if pod.role else ""
        yield f"It {'belongs' if is_live else 'belonged'} to {name.title}{role}."
    if not (pod.placeholder and is_live):
        return
    if reason == Wait.PLACEHOLDER:
        yield "It goes once the pod that it stood for is bound."
    elif pod.node:
        yield (
            "No such pod is in the cluster. The room counts against its queue, until the member "
            "that it stands for is created and takes it over."
        )
    else:
        yield "It is a placeholder: it stands for a member that is created only once others run."
