"""What several operators do with batch Jobs, and with Kubeflow's `runPolicy`."""

from support.operators.objects import annotations_of, dig, has_ended, labels_of, marked

TRAINING = "training.kubeflow.org/"


def suspend_job(api, job):
    if not job["spec"]["suspend"]:
        api.patch(job, {"spec": {"suspend": True}})


def resume_job(api, job, template):
    """Adds to the Job what may have been added to the pod template in the meantime."""
    if not job["spec"]["suspend"]:
        return
    if "startTime" in job["status"]:  # with one, the template is immutable
        api.patch(job, {"status": {"startTime": None}}, "/status")
    old, wanted = job["spec"]["template"]["spec"], template["spec"]
    spec = {"nodeSelector": wanted.get("nodeSelector", {})}
    for key in ("tolerations", "schedulingGates"):
        kept = old.get(key, [])
        spec[key] = kept + [each for each in wanted.get(key, []) if each not in kept]
    change = marked({"spec": spec}, labels_of(template), annotations_of(template))
    api.patch(job, {"spec": {"suspend": False, "template": change}})


def clean_up_pods(api, workload):
    """By default, the pods of a finished workload run on."""
    policy = dig(workload, "spec", "runPolicy", "cleanPodPolicy")
    for pod in api.children(workload, "Pod").values():
        if policy == "All" or (policy == "Running" and not has_ended(pod)):
            api.delete(pod)
