"""Small objects of Kubernetes' resource claims."""

from support.manifests import pod

DRIVER = "gpu.example.com"


def selector(expression):
    return {"cel": {"expression": expression}}


def attribute(name):
    return f"device.attributes['{DRIVER}'].{name}"


def device_class(name=DRIVER, **spec):
    selectors = [selector(f"device.driver == '{DRIVER}'")]
    return _object("DeviceClass", name, {"selectors": selectors, **spec})


def device(name, attributes=None, **fields):
    typed = {
        key: {"int" if isinstance(value, int) else "string": value}
        for key, value in (attributes or {}).items()
    }
    return {"name": name, "attributes": typed, **fields}


def shareable(name, memory, **policy):
    capacity = {"value": memory, **({"requestPolicy": policy} if policy else {})}
    return device(name, allowMultipleAllocations=True, capacity={"memory": capacity})


def resource_slice(pool, *devices, name=None, generation=1, slices=1, **spec):
    """Its pool has its node's name."""
    of_pool = {"name": pool, "generation": generation, "resourceSliceCount": slices}
    where = {} if spec.keys() & {"allNodes", "nodeSelector"} else {"nodeName": pool}
    fields = {"driver": DRIVER, "pool": of_pool, "devices": list(devices), **where, **spec}
    return _object("ResourceSlice", name or pool, fields)


def option(*expressions, **fields):
    return {"deviceClassName": DRIVER, "selectors": list(map(selector, expressions)), **fields}


def claim(name, exactly=None, requests=None, **devices):
    requests = requests or [{"name": "gpu", "exactly": exactly or option()}]
    return _object("ResourceClaim", name, {"devices": {"requests": requests, **devices}})


def allocated(made, node, *devices, **more):
    """The claim, with these devices of a node's."""
    results = [
        {"request": "gpu", "driver": DRIVER, "pool": node, "device": each, **more}
        for each in devices
    ]
    there = {"key": "metadata.name", "operator": "In", "values": [node]}
    nodes = {"nodeSelectorTerms": [{"matchFields": [there]}]}
    return made | {
        "status": {"allocation": {"devices": {"results": results}, "nodeSelector": nodes}}
    }


def claimant(name, *claims, queue="q", annotations=None, **spec):
    """By default, of the claim of its own name."""
    named = [{"name": each, "resourceClaimName": each} for each in claims or [name]]
    labels = {"fairtide.io/queue": queue}
    return pod(name, labels=labels, annotations=annotations, resourceClaims=named, **spec)


def _object(kind, name, spec):
    version = "resource.k8s.io/v1"
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}
