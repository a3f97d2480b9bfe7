"""The volume claims that Kubernetes' controllers would make for pods that don't exist yet."""

from collections.abc import Iterator
from dataclasses import replace

from fairtide.formats.claim_users import VOLUME_CLAIM
from fairtide.formats.metadata import Object
from fairtide.formats.objects import Found
from fairtide.formats.workloads.paths import list_at, mapping_at, text_at
from fairtide.model.errors import InputError


def implied_claims(objects: list[Found]) -> Iterator[Found]:
    """Those of generic ephemeral volumes and of StatefulSets, unless they are among the objects."""
    known = {(e.namespace, e.metadata("name")) for e in objects if e.kind == VOLUME_CLAIM}
    for pod in (each for each in objects if each.kind == "Pod" and not each.metadata("uid")):
        try:
            for name, template in _templates(pod):
                if (pod.namespace, name) not in known:
                    known.add((pod.namespace, name))
                    yield _claim(pod, name, template)
        except InputError as error:
            raise pod.error(error) from None


def _templates(pod: Found) -> Iterator[tuple[str, Object]]:
    name = pod.metadata("name")
    for volume in list_at(pod.raw, "spec.volumes"):
        if template := mapping_at(volume, "ephemeral.volumeClaimTemplate"):
            yield f"{name}-{text_at(volume, 'name')}", template
    if pod.source and pod.source.kind == "StatefulSet":
        for template in list_at(pod.source.raw, "spec.volumeClaimTemplates"):
            yield f"{text_at(template, 'metadata.name')}-{name}", template


def _claim(pod: Found, name: str, template: Object) -> Found:
    annotations = mapping_at(template, "metadata.annotations")
    metadata = {"name": name, "namespace": pod.namespace, "annotations": annotations}
    raw = {"metadata": metadata, "spec": mapping_at(template, "spec")}
    return replace(pod, kind=VOLUME_CLAIM, raw=raw, row=None, source=pod.source or pod)
