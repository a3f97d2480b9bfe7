"""The chart's scheduled archive, and its restore from that volume."""

import re
from contextlib import closing
from itertools import count

import pytest
import yaml
from confluent_kafka.admin import AdminClient

from fairtide.formats.times import DAY_MS, wall_clock_ms
from fairtide.log.folder.archive import archived_in
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.ranges import envelopes
from fairtide.processors.replica import Replica
from support.backups import archive as archive_in_process
from support.deployment import CHART, ROOT, pod_of, refusal, render, start, tool
from support.pools import eventually
from support.stories import Story

BROKERS = "kafka.example:9092"
ARCHIVE, RESTORE, BINDER = ("CronJob", "archive"), ("Job", "restore"), ("Job", "archive-volume")
CLAIM = ("PersistentVolumeClaim", "archive")
ARCHIVIST = {"name": "FAIRTIDE_KAFKA_CLIENT_ID", "value": "archivist"}


def values(restore=None, **archive):
    own = {"kafka": {"envSecret": "archivist-login"}, "env": [ARCHIVIST]}
    return {
        "kafka": {"brokers": BROKERS},
        "redis": {"url": "redis://r"},
        "scheduler": {"kafka": {"envSecret": "scheduler-login"}},
        "gateway": {"enabled": True},
        "archive": {"enabled": True, "nodeSelector": {"disk": "cold"}} | own | archive,
        "restore": restore or {},
    }


@pytest.fixture(scope="module")
def usual():
    return render(values())


@pytest.fixture(scope="module")
def restoring():
    return render(values({"enabled": True}))


def volume_of(workload):
    """Its claim's name, and whether it is mounted read-only."""
    pod, container = pod_of(workload)
    (volume,) = (each for each in pod["volumes"] if "persistentVolumeClaim" in each)
    (mount,) = (each for each in container["volumeMounts"] if each["name"] == volume["name"])
    return volume["persistentVolumeClaim"]["claimName"], mount["readOnly"]


def test_one_run_at_a_time_trims_after_a_week_and_drops_no_export(usual):
    spec = usual[ARCHIVE]["spec"]
    assert (spec["concurrencyPolicy"], spec["suspend"]) == ("Forbid", False)
    assert pod_of(usual[ARCHIVE])[1]["args"] == ["archive", "/archive/default", "--trim-after=7d"]
    untrimmed = render(values(trimAfter=""))
    assert pod_of(untrimmed[ARCHIVE])[1]["args"] == ["archive", "/archive/default"]


def test_the_charts_claim_is_used_at_once_and_ones_own_is_left_alone(usual):
    claim = usual[CLAIM]["metadata"]["name"]
    assert volume_of(usual[ARCHIVE]) == volume_of(usual[BINDER]) == (claim, False)
    pod, container = pod_of(usual[BINDER])
    assert pod["nodeSelector"] == {"disk": "cold"}
    assert not container.keys() & {"env", "envFrom"}
    own = render(values(existingClaim="cold"))
    assert volume_of(own[ARCHIVE]) == ("cold", False)
    assert not own.keys() & {CLAIM, BINDER}


def test_a_restore_stops_all_that_uses_kafka_and_reads_with_the_schedulers_rights(usual, restoring):
    running = {
        component
        for (kind, component), each in restoring.items()
        if kind == "Deployment" and each["spec"]["replicas"]
    }
    assert running == {"webhook"}
    assert restoring[ARCHIVE]["spec"]["suspend"]
    assert restoring.keys() ^ usual.keys() == {RESTORE}
    steps = (RESTORE, ("ConfigMap", "policy"), ("Job", "policy"))
    hooks = [restoring[each]["metadata"]["annotations"] for each in steps]
    assert {each["helm.sh/hook"] for each in hooks} == {"post-install,post-upgrade"}
    assert [int(each.get("helm.sh/hook-weight", 0)) for each in hooks] == [-2, -1, 0]
    assert volume_of(restoring[RESTORE]) == (usual[CLAIM]["metadata"]["name"], True)
    (pod, restore), (_, archive) = pod_of(restoring[RESTORE]), pod_of(restoring[ARCHIVE])
    assert pod["nodeSelector"] == {"disk": "cold"}
    logins = [each["envFrom"][0]["secretRef"]["name"] for each in (restore, archive)]
    assert logins == ["scheduler-login", "archivist-login"]
    assert (ARCHIVIST in restore["env"], ARCHIVIST in archive["env"]) == (False, True)


@pytest.mark.parametrize("release", ["a", "fairtide-gpu", "a" * 36, "a" * 45 + "fairtide"])
def test_the_cronjobs_name_is_short_enough_and_the_alert_selects_it(release):
    settings = "--set=kafka.brokers=kafka:9092,archive.enabled=true,webhook.enabled=false"
    text = tool("helm", "template", release, CHART, settings, "--show-only=templates/archive.yaml")
    names = {each["kind"]: each["metadata"]["name"] for each in yaml.safe_load_all(text)}
    assert len(names["CronJob"]) <= 52
    assert len(names["Job"]) <= 63
    alerts = (ROOT / "deploy/prometheus/alerts.yml").read_text()
    (pattern,) = set(re.findall(r'cronjob=~"(.*?)"', alerts))
    assert re.fullmatch(pattern, names["CronJob"])


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        (values({"enabled": True}, enabled=False), "archive.enabled"),
        (values({"enabled": True, "export": "../other"}), "export"),
        (values(trimAfter=7), "trimAfter"),
        (values(trimAfter="0d"), "trimAfter"),
        (values(trimAfter="a week"), "trimAfter"),
        (values(trimAfer=""), "trimAfer"),
    ],
)
def test_bad_values_are_refused_by_name(given, complaint):
    assert complaint in refusal(given)


def test_a_pool_is_archived_lost_and_restored_as_rendered(kafka, pool, tmp_path):
    volume, numbers = tmp_path / "volume", count()
    (volume / "lost+found").mkdir(parents=True)
    places = {BROKERS: kafka.brokers, "/archive/": f"{volume}/"}
    secrets = {"archivist-login": {}, "scheduler-login": {}}
    own = {"pool": pool, "policy": {"queues": {"default": {"weight": 3}}}}
    usual = render(values(dropExportsAfter="400d") | own)

    def run(objects, key):
        with start(tmp_path / str(next(numbers)), objects, key, secrets, places) as container:
            assert container.process.wait(90) == 0, container.said
        assert not list(container.root.iterdir())
        return container.said

    def opened():
        return closing(KafkaLog(KafkaSettings(kafka.brokers, pool)))

    run(usual, BINDER)
    run(usual, ("Job", "policy"))
    with opened() as log:
        story = Story(log, wall_clock_ms() - 9 * DAY_MS, min_snapshot_work=20)
        with closing(story.scheduler):
            story.play(story.node(), story.pod("kept"))
            base = story.snapshot()
            archive_in_process(
                log, volume / pool
            )  # as an earlier run, since a first one trims nothing
            story.now_ms += 8 * DAY_MS
            story.play(story.end("nobody"))
        said = run(usual, ARCHIVE)
        assert ("Exported and verified" in said, f"starts at round {base}" in said) == (True, True)
        assert next(envelopes(log))[2].number == base
    export = archived_in(volume / pool)[-1].path.name

    admin = AdminClient({"bootstrap.servers": kafka.brokers})

    def topics():
        return [name for name in admin.list_topics(timeout=30).topics if pool in name]

    for deletion in admin.delete_topics(topics()).values():
        deletion.result()
    eventually(lambda: not topics())

    said = run(render(values({"enabled": True}) | own), RESTORE)
    assert "1 node, 1 pod on them" in said
    # As when Helm is run again, here naming the export.
    said = run(render(values({"enabled": True, "export": export}) | own), RESTORE)
    assert "An earlier run had restored" in said
    with opened() as log, closing(Replica(log)) as replica:
        replica.catch_up()
        assert replica.state.ledger.policy.queues["default"].weight == 3
    assert "Exported and verified" in run(usual, ARCHIVE)
