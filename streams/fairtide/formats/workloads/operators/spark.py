"""SparkApplication: a driver, which creates its executors. Spark itself sizes their pods."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from fairtide.formats.metadata import QUEUE_LABEL, Object
from fairtide.formats.workloads.kinds import Kind
from fairtide.formats.workloads.operators.base import Listed, Operator, PodToCome
from fairtide.formats.workloads.paths import count_at, flag_at, list_at, mapping_at, merged, text_at
from fairtide.formats.workloads.workload import Role, Workload
from fairtide.model.errors import InputError, quoted
from fairtide.model.quantity import parse_quantity

_SIZE = re.compile(r"(\d{1,18})\s*(?:([kmgtp])i?b?|(b))?", re.IGNORECASE)
_UNITS = "bkmgtp"
_LEAST_OVERHEAD_MIB = 384
_PLAIN_FIELDS = ("affinity", "priorityClassName", "schedulerName")


class _Settings:
    """A role's. Its own field wins over Spark's property."""

    def __init__(self, raw: Object, role: str) -> None:
        self.spec, self.role = mapping_at(raw, "spec"), role
        self.own = mapping_at(self.spec, role)
        self._properties = {k.lower(): v for k, v in mapping_at(self.spec, "sparkConf").items()}

    def property(self, name: str) -> str:
        return str(self._properties.get(f"spark.{name.format(self.role)}".lower()) or "").strip()

    def count(self, path: str, name: str, default: int) -> int:
        configured = count_at({"sparkConf": self.property(name) or None}, "sparkConf", default)
        return count_at(self.spec, path, configured)

    def either(self, field: str, name: str) -> str:
        return text_at(self.own, field) or self.property(name)

    def memory_mib(self) -> int:
        language = text_at(self.spec, "type").lower()
        heap = _mebibytes(self.either("memory", "{}.memory") or "1g")
        factor = parse_quantity(
            self.property("{}.memoryOverheadFactor")
            or self.property("kubernetes.memoryOverheadFactor")
            or text_at(self.spec, "memoryOverheadFactor")
            or ("0.4" if language in ("python", "r") else "0.1")
        )
        given = self.either("memoryOverhead", "{}.memoryOverhead")
        total = heap + (
            _mebibytes(given) if given else max(int(factor * heap), _LEAST_OVERHEAD_MIB)
        )
        if self.role == "executor" and language == "python":
            total += _mebibytes(self.property("executor.pyspark.memory") or "0")
        if self.role == "executor" and self.property("memory.offHeap.enabled").lower() == "true":
            total += _mebibytes(self.property("memory.offHeap.size") or "0", bare_unit="b")
        return total

    def resources(self) -> Object:
        cpu = self.either("coreRequest", "kubernetes.{}.request.cores")
        cpu = cpu or self.either("cores", "{}.cores") or "1"
        limits = {}
        if vendor := self.property("{}.resource.gpu.vendor"):
            limits[f"{vendor}/gpu"] = self.property("{}.resource.gpu.amount") or "0"
        if name := text_at(self.own, "gpu.name"):
            limits[name] = str(count_at(self.own, "gpu.quantity", 0))
        return {"requests": {"cpu": cpu, "memory": f"{self.memory_mib()}Mi"}, "limits": limits}


def _mebibytes(text: str, bare_unit: str = "m") -> int:
    if not (match := _SIZE.fullmatch(text)):
        raise InputError(f"{quoted(text)} is no size that Spark takes, such as 512m or 4g")
    power = _UNITS.index((match[2] or match[3] or bare_unit).lower())
    return int(match[1]) << 10 * power >> 20


def _template(raw: Object, settings: _Settings) -> Object:
    own, base = settings.own, mapping_at(settings.own, "template")
    containers = list_at(base, "spec.containers") or [{}]
    name = f"spark-kubernetes-{settings.role}"
    main = next((each for each in containers if each.get("name") == name), containers[0])
    others = [each for each in containers if each is not main]
    sized = merged(main, {"resources": settings.resources()})
    spec = {
        **{key: own[key] for key in _PLAIN_FIELDS if own.get(key)},
        "containers": [sized, *others, *list_at(own, "sidecars")],
        "initContainers": list_at(base, "spec.initContainers") + list_at(own, "initContainers"),
        "tolerations": list_at(base, "spec.tolerations") + list_at(own, "tolerations"),
        "nodeSelector": mapping_at(settings.spec, "nodeSelector") | mapping_at(own, "nodeSelector"),
    }
    labels = mapping_at(raw, "metadata.labels") | mapping_at(own, "labels")
    metadata = {"labels": labels, "annotations": mapping_at(own, "annotations")}
    return merged(base, {"metadata": metadata, "spec": spec})


def _executors(settings: _Settings) -> tuple[int, int]:
    """How many there are at first, and the fewest. A driver with none could wait for ever."""
    is_dynamic = settings.property("dynamicAllocation.enabled").lower() == "true"
    is_dynamic = is_dynamic or flag_at(settings.spec, "dynamicAllocation.enabled")
    count = settings.count("executor.instances", "executor.instances", 1)
    if not is_dynamic:
        return count, count
    least, first = (
        settings.count(f"dynamicAllocation.{key}", f"dynamicAllocation.{key}", 0)
        for key in ("minExecutors", "initialExecutors")
    )
    return max(count, least, first), max(1, least)


class Spark(Operator):
    """It copies its own labels to its pods, and runs again if anything in its spec changes."""

    def roles(self, raw: Object, listed: list[Listed]) -> list[Role]:
        driver, executor = _Settings(raw, "driver"), _Settings(raw, "executor")
        one = Role(name="driver", count=1, minimum=1, at_once=1, leader=True, template={})
        many = replace(one, name="executor", leader=False).sized(*_executors(executor)).later()
        return [
            replace(one, template=_template(raw, driver)),
            replace(many, template=_template(raw, executor)),
        ]

    def pods(self, workload: Workload, raw: Object) -> Iterator[PodToCome]:
        driver, executor = workload.roles
        yield PodToCome(f"{workload.name}-driver", driver, {"spark-role": driver.name})
        for number in range(1, executor.count + 1):
            yield PodToCome(
                f"{workload.name}-exec-{number}", executor, {"spark-role": executor.name}
            )

    def templates(self, kind: Kind, raw: Object) -> Iterator[Object]:
        return iter(())

    def passed_on(self, kind: Kind, raw: Object) -> str | None:
        return mapping_at(raw, "metadata.labels").get(QUEUE_LABEL)
