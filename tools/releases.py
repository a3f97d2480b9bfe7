"""Earlier releases, installed from this repository's history, for the tests of upgrades.

`python tools/releases.py` installs them all, and prints the path of each one's `fairtide`.
"""

import fcntl
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from servers import BUILD

ROOT = BUILD.parent


class ReleaseError(Exception):
    """A release can't be installed. The message is for the user."""


@dataclass(frozen=True)
class Release:
    version: str
    commit: str
    engine_revision: int

    @property
    def folder(self) -> Path:
        return BUILD / "releases" / self.commit[:12]

    @property
    def source(self) -> Path:
        """Its files, with its docs and examples."""
        return self.folder / "source"

    @property
    def python(self) -> Path:
        return self.folder / "venv" / "bin" / "python"

    @property
    def program(self) -> Path:
        return self.python.with_name("fairtide")

    def install(self) -> None:
        """With the libraries that it pinned, unless it is there already."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with self.folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # against other test workers
            if not (installed := self.folder / "installed").exists():
                shutil.rmtree(self.folder, ignore_errors=True)
                self._unpack()
                _run(sys.executable, "-m", "venv", self.folder / "venv")
                pins = f"--constraint={self.source / 'constraints.txt'}"
                _run(self.python, "-m", "pip", "install", pins, f"{self.source}[kube,views]")
                installed.touch()

    def _unpack(self) -> None:
        self.source.mkdir(parents=True)
        archive = self.folder / "source.tar"
        try:
            _run("git", "-C", ROOT, "archive", f"--output={archive}", self.commit)
        except ReleaseError as error:
            raise ReleaseError(
                f"Fairtide {self.version} is installed from commit {self.commit[:7]}, which isn't "
                f"in this copy's history. In a shallow clone, run `git fetch --unshallow`.\n{error}"
            ) from None
        _run("tar", "-xf", archive, "-C", self.source)
        archive.unlink()


RELEASES = [
    Release("0.1.0", "5b2455d54a475c94a5678b262396e21ac1457fa0", engine_revision=1),
]


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise ReleaseError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")


def main() -> None:
    try:
        for release in RELEASES:
            release.install()
            print(f"Fairtide {release.version}: {release.program}")
    except ReleaseError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
