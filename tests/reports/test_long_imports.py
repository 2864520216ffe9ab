"""A file too long to hold is read a piece at a time, with the same result."""

import gzip
import json
import pty
import random
import re
import select
import subprocess
import sys
import tracemalloc
from contextlib import closing

import pytest

from nodetide_agent.poller.schedulers import saved
from nodetide_agent.poller.schedulers.common import json_slices, spill
from nodetide_agent.poller.schedulers.saved import read_saved
from nodetide_agent.poller.schedulers.slurm import sacct_file, sacct_lines
from nodetide_schemas.errors import NodetideError
from tests.reports.long_files import CORE_HOURS, FORMATS, SACCT_HEADER, sacct


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(saved, "_PIECE_CHARACTERS", 3000)
    monkeypatch.setattr(saved, "_RECORDS_AT_ONCE", 20)
    monkeypatch.setattr(json_slices, "SLICE_BYTES", 3000)
    monkeypatch.setattr(spill, "MOST_BYTES_IN_MEMORY", 20_000)
    monkeypatch.setattr(sacct_file, "_IDS_TOGETHER", 50)
    monkeypatch.setattr(sacct_lines, "_MAX_LINES_PER_ROW", 20)
    monkeypatch.setattr(sacct_lines, "_WINDOW_LINES", 100)


def written(folder, pieces):
    (folder / "saved").write_text("".join(pieces))
    return folder / "saved"


@pytest.mark.parametrize("form", FORMATS)
def test_memory_does_not_follow_the_length_of_the_file(tmp_path, small_pieces, form):
    def peak(count):
        path = written(tmp_path, FORMATS[form](count))
        tracemalloc.start()
        try:
            with closing(read_saved(path)) as file:
                assert (sum(job.cpus * job.time_used for job in file), file.complaints) == (count * 240, [])
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(800)  # fills the parsers' caches
    assert peak(800) - peak(200) < 600 * 150  # a run's record alone takes over 600 bytes


@pytest.mark.parametrize(
    ("form", "good", "bad"),
    [
        ("sacct", "\n390|user390|sweep|COMPLETED", "\n390|user390|sweep|WHAT"),
        ("sacct_json", '{\n"job_id": 200,', '{\n"job_id": "x",'),
        ("sacct_json", '{\n"job_id": 400,', '{\n"job_id": "x",'),
        ("htcondor_json", '{\n"ClusterId": 200,', '{\n"ClusterId": "x",'),
        ("htcondor_json", '{\n"ClusterId": 400,', '{\n"ClusterId": "x",'),
    ],
)
def test_a_bad_row_far_down_is_named_by_its_line(tmp_path, small_pieces, form, good, bad):
    text = "".join(FORMATS[form](400))
    line = text[: text.index(good) + 1].count("\n") + 1
    with closing(read_saved(written(tmp_path, text.replace(good, bad)))) as file:
        assert ([row.line for row in file.bad_rows], file.record_count) == ([line], 399)


@pytest.mark.parametrize("form", ["sacct_json", "htcondor_json"])
def test_damaged_json_far_down_is_named_by_its_line(tmp_path, small_pieces, form):
    text = "".join(FORMATS[form](400))
    line = text[: text.index('"user300"')].count("\n") + 1
    with pytest.raises(NodetideError, match=f"line {line}:"):
        read_saved(written(tmp_path, text.replace('"user300"', "]")))


def test_steps_find_their_job_wherever_they_are(tmp_path, small_pieces):
    rows = "".join(sacct(400)).replace("|sweep|", "|two\nlines|").split("\n", 1)[1]
    rows = re.findall(r"\d+(?:\|user.*\n|\.batch).*\n", rows)
    random.Random(1).shuffle(rows)
    with closing(read_saved(written(tmp_path, [SACCT_HEADER, *rows]))) as file:
        assert sorted((int(job.id), job.name, job.mem_peak) for job in file) == [
            (number, "two\nlines", 2**30) for number in range(1, 401)
        ]


def test_a_full_temporary_folder_is_named(tmp_path, small_pieces, monkeypatch):
    monkeypatch.setattr(spill.tempfile, "TemporaryFile", lambda: open("/dev/full", "wb"))  # noqa: SIM115
    with pytest.raises(NodetideError, match=r"No space left.*TMPDIR"):
        read_saved(written(tmp_path, sacct(400)))


def test_a_file_is_stored_whole_or_if_its_end_is_damaged_not_at_all(nodetide, store_url):
    whole = gzip.compress("".join(sacct(6000)).encode())
    (nodetide.directory / "cut.gz").write_bytes(whole[:-100])
    (nodetide.directory / "whole.gz").write_bytes(whole)
    result = nodetide.run("import", "--store", store_url, "cut.gz", "whole.gz")
    assert result.stdout == "whole.gz: 6,000 new runs in cluster default (import 1)\n"
    assert re.fullmatch(r"Error: cut.gz is a damaged gzip file.*\n", result.stderr)  # and no progress bar
    (row,) = json.loads(nodetide.run("report", "--store", store_url, "--by", "cluster", "--json").stdout)
    assert (row["core_hours"], row["mem_efficiency"]) == (pytest.approx(6000 * CORE_HOURS), 0.5)


def test_a_terminal_shows_progress(nodetide):
    written(nodetide.directory, sacct(10))
    ours, theirs = pty.openpty()
    with open(ours, "rb", 0) as terminal, open(theirs, "wb") as its_end:
        command = [sys.executable, "-m", "nodetide", "import", "saved"]
        environment = nodetide.env | {"TERM": "xterm"}
        subprocess.run(command, cwd=nodetide.directory, env=environment, stderr=its_end, check=True, timeout=60)
        shown = b""
        while select.select([terminal], [], [], 0.2)[0]:
            shown += terminal.read(1 << 16)
    assert re.search(rb"Reading saved.*100%.*Storing saved.*100%", shown, re.DOTALL)
