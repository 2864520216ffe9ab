import pytest
from click.testing import CliRunner

from nodetide.commands.novelty import command
from nodetide_consumers.detect.novelty.series import read_series

MONDAY_NOON = 1767614400  # date -ud '2026-01-05 12:00' +%s


@pytest.fixture
def run(tmp_path):
    def run(content, *options):
        path = tmp_path / "series.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return CliRunner().invoke(command, [str(path), *options])

    return run


def rows(template):
    return "".join(template.format(row * 60, 9 if row == 250 else 1) for row in range(300))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("timestamp,value\n" + rows("{},{}\n"), []),
        ("\ufeffTimestamp,Value\r\n" + rows("{},{}\r\n") + ",\r\n", []),
        ("Load of cn17\n\ntime;load\n" + rows("{};{},5\n"), ["--decimal-comma"]),
        ("value\tnote\ttimestamp\n" + rows("{1}\tx\t{0}\n"), []),
        ('"ts", "a", "b"\n' + rows('"{}", "3", "{}"\n'), ["--column", "b"]),
    ],
    ids=["plain", "spreadsheet", "titled", "reordered", "quoted"],
)
def test_every_row_is_printed_and_the_spike_is_flagged(run, content, options):
    result = run(content, *options)
    assert (result.exit_code, result.stderr) == (0, "")
    assert result.stdout.splitlines() == ["timestamp,flagged", *(f"{n * 60},{int(n == 250)}" for n in range(300))]


@pytest.mark.parametrize(
    ("written", "time_format"),
    [
        ("2026-01-05 12:00:00", None),
        ("2026/01/05 12:00", None),
        ("2026-01-05T13:00:00+01:00", None),
        ("1767614400", None),
        ("1767614400000", None),
        ("05.01.2026 12:00", "%d.%m.%Y %H:%M"),
    ],
)
def test_times_are_understood(written, time_format):
    (point,) = read_series(["timestamp,value", f"{written},1"], time_format=time_format)
    assert (point.timestamp, point.seconds) == (written, MONDAY_NOON)


def test_a_missing_value_keeps_its_row_and_is_not_taken_for_zero(run):
    result = run("timestamp,value\n" + rows("{},5\n") + "18000,\n18060,N/A\n18120,0\n")
    assert result.stdout.splitlines()[-3:] == ["18000,0", "18060,0", "18120,1"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("1,2\n", "no header"),
        ("timestamp,value\n", "no rows"),
        ("timestamp,a,b\n1,2,3\n", "--column from 'a', 'b'"),
        ("title\ntimestamp,value\n1,2\n2,high\n", "line 4: 'high' is not a plain number"),
        ("timestamp,value\n1,2,5\n", "line 2: found 3 fields"),
        ("timestamp;value\n1;1,234\n", "--decimal-comma"),
        ("timestamp,value\n01/02/2026,1\n", "--time-format"),
        ("timestamp,value\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(run, content, message):
    result = run(content)
    assert result.exit_code == 1
    assert message in result.stderr


def test_doubtful_results_come_with_a_warning(run):
    result = run("timestamp,value\n30,1\n20,1\n10,1\n")
    assert result.exit_code == 0
    assert "nothing could be marked" in result.stderr
    assert "backwards in 2 of 3 rows, first at line 3" in result.stderr
