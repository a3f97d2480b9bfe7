"""Kill `archive` and `restore` after each of their writes to three brokers, and check the outcome.

python benchmarks/backup_kills.py
"""

import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "tools")]

from fairtide.log.kafka.log import KafkaLog  # noqa: E402
from fairtide.log.kafka.settings import KafkaSettings  # noqa: E402
from fairtide.log.links import link_record  # noqa: E402
from fairtide.log.ranges import envelopes, last_whole_round  # noqa: E402
from fairtide.views.redis_query import RedisQuery  # noqa: E402
from servers import KafkaCluster, Redis  # noqa: E402
from support.pools import Run, eventually, job, send  # noqa: E402
from support.stories import answer_of  # noqa: E402
from support.views import Cluster, flat, shown_round, start_views  # noqa: E402


def survives(writes, *arguments):
    mortal = [sys.executable, "-P", ROOT / "tests/support/mortal_writer.py", str(writes)]
    done = subprocess.run([*mortal, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode in (0, -signal.SIGKILL), done.stderr
    return not done.returncode


class Drill:
    def __init__(self, brokers, folder):
        self._brokers, self._folder, self._archive = brokers, folder, folder / "archive"

    def lose_a_pool(self):
        """Returns its usage, as live views showed it."""
        with self._opened("lost") as log:
            cluster = Cluster(log, snapshot_work=100)
            for _ in range(40):
                cluster.churn()
            cluster.scheduler.close()
            usage = flat(self.live_usage("lost", last_whole_round(log).record.number))
            command = ["archive", self._archive, *self._where("lost"), "--trim-after", "1d"]
            answer_of(*command)  # a first run trims nothing
            kills = next(each for each in count() if survives(1, *command))
            first_round = next(envelopes(log))[2].number
        assert kills
        assert first_round > 1
        assert answer_of("replay", *self._where("lost"))["verified"]
        print(f"archive: killed after each of {kills} trims; Kafka starts at round {first_round}")
        return usage

    def restore_with_a_kill(self, writes):
        """Once the restore has begun, a scheduler starts and a job comes before it is run again."""
        pool = f"restored-{writes}"
        command = ["restore", "--log", self._archive, *self._where(pool)]
        if survives(writes, *command):
            return None
        with ExitStack() as stack:
            log = stack.enter_context(self._opened(pool))
            is_whole, has_begun = bool(last_whole_round(log)), bool(link_record(log))
            run = (self._brokers, pool, self._folder / "run.log")
            if has_begun and not is_whole:
                stack.enter_context(Run(*run, until="waiting, since a restore"))
                send(log, job("early"))
            link = answer_of(*command)
            if is_whole or not has_begun:
                stack.enter_context(Run(*run))
            eventually(lambda: last_whole_round(log).record.number > link["round"])
        verdict = answer_of("replay", *self._where(pool), "--restored-from", self._archive)
        assert verdict["links"][0]["proven"]
        stage = "finished" if is_whole else "begun" if has_begun else "not begun"
        print(f"restore: killed after write {writes} ({stage}), run again, and verified")
        return pool, link["round"]

    def live_usage(self, pool, number):
        """From new views, and a new Redis."""
        with Redis(self._folder / f"redis-{pool}") as redis:
            patient = {"session.timeout.ms": "30000"}
            views = start_views(self._brokers, pool, redis.url, self._folder, properties=patient)
            try:
                query = RedisQuery(redis.url, pool)
                eventually(lambda: shown_round(query) >= number or views.poll() is not None, 300)
                assert views.poll() is None, (self._folder / "views.log").read_text()
                return query.usage()
            finally:
                views.terminate()
                views.wait()

    def _where(self, pool):
        return ["--brokers", self._brokers, "--pool", pool]

    @contextmanager
    def _opened(self, pool):
        with closing(KafkaLog(KafkaSettings(self._brokers, pool), create=True)) as log:
            yield log


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its processes are ended
    with tempfile.TemporaryDirectory() as name, KafkaCluster(Path(name) / "kafka") as kafka:
        drill = Drill(kafka.brokers, Path(name))
        before, last = drill.lose_a_pool(), None
        for writes in count(1):
            if (outcome := drill.restore_with_a_kill(writes)) is None:
                break
            last = outcome
        after = drill.live_usage(last[0], last[1] + 1)
        (gap,) = after.gaps
        kept = {key: held for key, held in flat(after).items() if key[0] <= max(before)[0]}
        assert (kept, gap.cause) == (before, "lost")
        print(f"views: all {len(before)} figures of usage are as before; the outage is a gap")


if __name__ == "__main__":
    main()
