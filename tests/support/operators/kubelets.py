"""What kubelets do to bound pods, whose containers start at once and never end by themselves."""

import time

from support.operators.loop import Loop
from support.operators.objects import has_ended, is_terminating, now, phase_of, set_condition


class Kubelets(Loop):
    """A deleted pod runs on for `stop_seconds`, which is when operators see it terminating."""

    def __init__(self, cluster, stop_seconds=0.5):
        super().__init__(cluster)
        self.stop_seconds = stop_seconds

    def step(self, api):
        for pod in api.all("Pod"):
            if "nodeName" in pod["spec"]:
                with self.retrying():
                    self._sync(api, pod)

    def _sync(self, api, pod):
        if not is_terminating(pod):
            if phase_of(pod) == "Pending":
                _report(api, pod, "Running", running={"startedAt": now()})
        elif not has_ended(pod):
            since = api.memory(pod).setdefault("stopping_since", time.monotonic())
            if time.monotonic() - since >= self.stop_seconds:
                killed = {"exitCode": 143, "reason": "Error", "finishedAt": now()}
                _report(api, pod, "Failed", terminated=killed)
        elif pod["metadata"]["deletionGracePeriodSeconds"]:  # otherwise only finalizers keep it
            api.delete_with(pod, gracePeriodSeconds=0)


def _report(api, pod, phase, **state):
    is_ready = phase == "Running"
    common = {"image": "none", "imageID": "", "restartCount": 0, "ready": is_ready, "state": state}
    statuses = [common | {"name": each["name"]} for each in pod["spec"]["containers"]]
    pod["status"] |= {"phase": phase, "containerStatuses": statuses}
    pod["status"].setdefault("startTime", now())
    set_condition(pod, "PodScheduled", True)
    set_condition(pod, "Ready", is_ready)
    api.save_status(pod)
