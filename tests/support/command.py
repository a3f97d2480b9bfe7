"""The `fairtide` command without the half second that a process takes to import it."""

import io
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from subprocess import CompletedProcess
from unittest.mock import patch

import pytest

from fairtide.cli.app import main


def in_process(*arguments, stdin="", cwd="."):
    """Answers like `subprocess.run`. Not for commands that set up signals, logging or servers."""
    argv = ["fairtide", *map(str, arguments)]
    given, out, err = _stream(stdin), _stream(), _stream(errors="backslashreplace")
    with (
        chdir(cwd),
        patch.multiple(sys, argv=argv, stdin=given),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    said = (stream.buffer.getvalue().decode() for stream in (out, err))
    return CompletedProcess(argv, ended.value.code or 0, *said)


def _stream(text="", errors="strict"):
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", errors, write_through=True)
