"""A folder for RocksDB. Each worker fills a new one from the changelogs."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

_PREFIX = "fairtide-views-"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Also removes the folders of this user's killed workers, which nobody has locked."""
    with TemporaryDirectory(prefix=_PREFIX) as name, (Path(name) / "new").open("w") as lock:
        folder = Path(name)
        fcntl.flock(lock, fcntl.LOCK_EX)
        (folder / "new").rename(folder / "lock")
        for other in folder.parent.glob(f"{_PREFIX}*/lock"):
            with suppress(OSError):
                if other.parent.lstat().st_uid == folder.stat().st_uid:
                    with other.open() as theirs:
                        fcntl.flock(theirs, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        shutil.rmtree(other.parent)
        yield folder
