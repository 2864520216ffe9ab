"""Replays a CSV file of job samples."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

from nodetide_consumers.detect.rules import RULE_NAMES
from nodetide_consumers.replay.csv_jobs import outline_jobs
from nodetide_consumers.replay.csv_rows import read_rows
from nodetide_consumers.replay.csv_stream import CsvStream
from nodetide_consumers.replay.playback import Replayed, play
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings import Settings

# The file says nothing of threads, or of nodes themselves: a node without rows may simply have no job.
_RULES = [name for name in RULE_NAMES if name.startswith("job_") and not name.startswith("job_threads_")]
_EVALUATIONS_TO_RESOLVE = 10


def replay_file(path: str, settings: Settings, encoding: str | None = None) -> Replayed:
    """The file is read twice, so a bad line is reported at once, and not after the engine has worked up to it."""
    detect = settings.detect
    with _seekable(path) as file:
        stream = CsvStream(settings.cluster, outline_jobs(read_rows(file, path, encoding)))
        run_on_s = detect.resolve_after + _EVALUATIONS_TO_RESOLVE * detect.interval
        return play(stream.events(read_rows(file, path, encoding)), settings, _RULES, run_on_s=run_on_s)


@contextmanager
def _seekable(path: str) -> Iterator[BinaryIO]:
    try:
        with ExitStack() as files:
            file = sys.stdin.buffer if path == "-" else files.enter_context(open(path, "rb"))
            if not file.seekable():
                pipe, file = file, files.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, file)
            yield file
    except OSError as error:
        raise NodetideError(f"cannot read {path}: {error.strerror or error}") from None
