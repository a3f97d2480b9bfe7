"""The Spark operator v2.5, which makes a driver, and that driver, which makes the executors."""

import re
import time
import uuid

from support.operators.objects import (
    dig,
    is_terminating,
    labels_of,
    marked,
    merged,
    name_of,
    phase_of,
    reference_to,
)

PREFIX = "sparkoperator.k8s.io/"
LAUNCHED = f"{PREFIX}launched-by-spark-operator"
_BATCH_SIZE = 5
_BATCH_DELAY_SECONDS = 1
_STATE_BY_PHASE = {
    "Pending": "SUBMITTED",
    "Running": "RUNNING",
    "Succeeded": "COMPLETED",
    "Failed": "FAILING",
}


def reconcile(api, app):
    driver = next(iter(api.children(app, "Pod").values()), None)
    _run_executors(api, app, driver)
    state = dig(app, "status", "applicationState", "state", default="")
    # Any change but these two kills the application and runs it again.
    spec = app["spec"] | {"suspend": None, "timeToLiveSeconds": None}
    if api.memory(app).setdefault("spec", spec) != spec and state != "INVALIDATING":
        state = "INVALIDATING"
    else:
        api.memory(app)["spec"] = spec
        state = _advance(api, app, state, driver)
    app["status"]["applicationState"] = {"state": state}


def _advance(api, app, state, driver):
    suspend = app["spec"].get("suspend")
    if state in ("COMPLETED", "FAILED"):
        return state
    if suspend and state not in ("SUSPENDING", "SUSPENDED"):
        return "SUSPENDING"
    match state:
        case "SUSPENDING" | "INVALIDATING":
            api.delete(*filter(None, [driver]))
            return "SUSPENDED" if state == "SUSPENDING" else "PENDING_RERUN"
        case "SUSPENDED":
            return state if suspend or driver else "RESUMING"
        case "PENDING_RERUN" if driver and is_terminating(driver):
            return state
        case "" | "RESUMING" | "PENDING_RERUN":
            if not driver:
                _submit(api, app)
            return "SUBMITTED"
        case "FAILING":
            return "FAILED"
    return _STATE_BY_PHASE[phase_of(driver)] if driver else "FAILING"


def _submit(api, app):
    name = dig(app, "spec", "driver", "podName", default=f"{name_of(app)}-driver")
    api.create(app, "Pod", _pod(app, "driver", str(uuid.uuid4())), name=name)


def _run_executors(api, app, driver):
    """A driver deletes them as it stops. Their second owner keeps the garbage collector off."""
    owner = reference_to(app)
    executors = [p for p in api.all("Pod") if owner in p["metadata"].get("ownerReferences", [])]
    if not driver or is_terminating(driver) or phase_of(driver) != "Running":
        api.delete(*executors)
        return
    api.delete(*(pod for pod in executors if phase_of(pod) == "Failed"))
    memory, submission = api.memory(driver), labels_of(driver)[f"{PREFIX}submission-id"]
    if time.monotonic() < memory.get("next_batch_at", 0):
        return
    live = sum(not is_terminating(pod) for pod in api.children(driver, "Pod").values())
    for _ in range(min(_executor_count(app) - live, _BATCH_SIZE)):
        memory["next_batch_at"] = time.monotonic() + _BATCH_DELAY_SECONDS
        memory["last_id"] = number = memory.get("last_id", 0) + 1
        labels = {"spark-exec-id": str(number), "spark-exec-resourceprofile-id": "0"}
        name = f"{name_of(app)}-{uuid.UUID(submission).hex[:16]}-exec-{number}"
        pod = marked(_pod(app, "executor", submission), labels)
        api.create(driver, "Pod", pod, name=name, ownerReferences=[owner])


def _conf(app, key, default=None):
    return dig(app, "spec", "sparkConf", f"spark.{key}", default=default)


def _setting(app, role, field, default=None):
    return dig(app, "spec", role, field, default=_conf(app, f"{role}.{field}", default))


def _executor_count(app):
    dynamic = app["spec"].get("dynamicAllocation", {})
    if not dynamic.get("enabled"):
        return int(_setting(app, "executor", "instances", 1))
    floors = (dynamic.get(key, 0) for key in ("initialExecutors", "minExecutors"))
    return max(int(_setting(app, "executor", "instances", 0)), *floors)


def _mebibytes(text):
    number, unit = re.fullmatch(r"(\d+)([kmgt]?)b?", text.lower()).groups()
    return int(number) * 1024 ** "kmgt".index(unit or "m") // 1024


def _resources(app, role):
    cpu = _conf(app, f"kubernetes.{role}.request.cores", _setting(app, role, "cores", 1))
    cpu = dig(app, "spec", role, "coreRequest", default=cpu)
    usual = 0.4 if app["spec"].get("type") in ("Python", "R") else 0.1
    factor = _conf(app, "kubernetes.memoryOverheadFactor", app["spec"].get("memoryOverheadFactor"))
    factor = float(_conf(app, f"{role}.memoryOverheadFactor", factor or usual))
    heap = _mebibytes(_setting(app, role, "memory", "1g"))
    overhead = _setting(app, role, "memoryOverhead", f"{max(int(factor * heap), 384)}m")
    memory = {"memory": f"{heap + _mebibytes(overhead)}Mi"}
    return {"requests": {"cpu": str(cpu)} | memory, "limits": memory}


def _pod(app, role, submission):
    spec, name = app["spec"].get(role, {}), f"spark-kubernetes-{role}"
    labels = {
        "spark-role": role,
        "spark-app-name": name_of(app),
        "spark-app-selector": f"spark-{uuid.UUID(submission).hex}",
        "spark-version": app["spec"]["sparkVersion"],
        f"{PREFIX}app-name": name_of(app),
        f"{PREFIX}submission-id": submission,
        LAUNCHED: "true",
    }
    if "template" not in spec:
        labels[f"{PREFIX}mutated-by-spark-operator"] = "true"
    copied = {k: v for k, v in labels_of(app).items() if not k.startswith("kueue.x-k8s.io/")}
    given = {c["name"]: c for c in dig(spec, "template", "spec", "containers", default=[])}
    main = {"name": name, "image": "none", "resources": _resources(app, role)}
    fields = {
        "containers": list(merged(given, {name: main}).values()),
        "restartPolicy": "Never",
        "nodeSelector": app["spec"].get("nodeSelector", {}),
    }
    pod = merged(spec.get("template", {}), {"spec": fields})
    return marked(pod, copied | spec.get("labels", {}) | labels, spec.get("annotations"))


def admit(api, pod):
    """Placement comes only here, so it overrules a webhook that is called earlier."""
    labels = labels_of(pod)
    app = api.find("SparkApplication", labels[f"{PREFIX}app-name"], pod["metadata"]["namespace"])
    if not app:
        return pod
    role, spec = app["spec"].get(labels["spark-role"], {}), pod["spec"]
    spec |= {key: role[key] for key in ("affinity", "priorityClassName") if key in role}
    if "priorityClassName" in role:
        spec |= {"priority": None, "preemptionPolicy": None}
    if scheduler := app["spec"].get("batchScheduler") or role.get("schedulerName"):
        spec["schedulerName"] = scheduler
    spec["nodeSelector"] = spec.get("nodeSelector", {}) | role.get("nodeSelector", {})
    spec["tolerations"] = spec.get("tolerations", []) + role.get("tolerations", [])
    return pod
