"""A site's `*.prom` files."""

import os
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from nodetide_agent.node.sampler import Sampler
from nodetide_schemas.codec import MessageDecoder, encode
from nodetide_schemas.sample import Sample
from nodetide_schemas.series import split_series
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.node import NodeSettings
from tests.services.processes import wait_until

CLEAN = """\
# HELP fan_rpm How fast a fan turns.
# TYPE fan_rpm gauge
fan_rpm{fan="1",place="r\\\\ow \\"Süd\\"}, #2\\n"} 1.2e3
fan_rpm{ place="a" , fan="2", } -5

raid:degraded 0
unknown NaN
"""


@pytest.fixture
def read(tmp_path):
    """Return a sample's `extra` and the state of its textfile sources, as a consumer would get them."""
    sampler = Sampler(Settings(node=NodeSettings(textfile_dir=str(tmp_path), skip=["nvidia", "inside"])), "n1")

    def take():
        sample = MessageDecoder(Sample).decode(encode(sampler.take("e", 0)))
        sources = {name: state for name, state in sample.sources.items() if name.startswith("textfile")}
        return sources and (sample.extra, sources)

    yield lambda: wait_until(take)
    sampler.close()


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.strip().replace("} ", "}\t").encode(),
    ],
)
def test_values_are_those_that_prometheus_own_parser_finds(read, tmp_path, saved):
    (tmp_path / "site.prom").write_bytes(saved)
    (tmp_path / "site.prom.123").write_text("half written")
    extra, sources = read()
    theirs = [each for family in text_string_to_metric_families(CLEAN) for each in family.samples][:3]
    expected = {(each.name, tuple(sorted(each.labels.items()))): each.value for each in theirs}
    assert {split_series(series): value for series, value in extra.items()} == expected
    assert sources == {"textfile": "ok", "textfile:site.prom": "ok"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"x 1\ny\n", "'y' is not a series and a number"),
        (b"x 1,5\n", "is not a series and a number"),
        (b'x{a="1} 1\n', "is not a series such as"),
        (b"x 1 1700000000000\n", "has a timestamp"),
        (b'x{a="1",b="2"} 1\nx{b="2",a="1"} 2\n', "twice"),
        (b"good 2\n", "an earlier file or collector has good too"),
        ("x 1\n".encode("utf-16"), "not UTF-8"),
        (b"x" * 300 + b" 1\n", "longer than 255"),
        (b"#" * 70_000, "larger than 64 KiB"),
        (b"".join(b"x%d 1\n" % n for n in range(201)), "over 200 series"),
        (b"".join(b"x%d 1\n" % n for n in range(200)), "the node would have over 200"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_costs_only_itself(read, tmp_path, content, cause):
    (tmp_path / "a.prom").write_text("good 1\n")
    (tmp_path / "b.prom").write_bytes(content)
    extra, sources = read()
    assert extra == {"good": 1} and cause in sources["textfile:b.prom"]


def test_files_are_followed_as_they_change_go_stale_and_vanish(read, tmp_path):
    file = tmp_path / "a.prom"
    os.mkfifo(tmp_path / "pipe.prom")
    for value in (1, 22):
        file.write_text(f"x {value}\n")
        wait_until(lambda value=value: read()[0] == {"x": value})
    os.utime(file, (0, time.time() - 3700))
    wait_until(lambda: read()[0] is None and "stale" in read()[1]["textfile:a.prom"])
    file.unlink()
    wait_until(lambda: read()[1] == {"textfile": "ok", "textfile:pipe.prom": "it is not a plain file"})
    for number in range(100):
        (tmp_path / f"{number:03}.prom").write_text(f"x{number} 1\n")
    wait_until(lambda: len(read()[0] or ()) == 32 and "032.prom and those after it" in read()[1]["textfile"])
