"""Version 1 messages stay readable, and nothing else gets past the decoder.

The files in v1/ are what the first release sent. Nodes upgrade over weeks, so they are never to be edited.
"""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodetide_schemas.codec import MessageDecoder, UnreadableMessage, encode
from nodetide_schemas.findings import Finding
from nodetide_schemas.rejected import Rejected
from nodetide_schemas.sample import Sample
from nodetide_schemas.scheduler import FinishedRun, SnapshotPart
from tests.delivery.helpers import sample_json

TYPES = {"samples": Sample, "scheduler": SnapshotPart, "jobs": FinishedRun, "findings": Finding, "rejected": Rejected}
FROZEN = [
    pytest.param(MessageDecoder(kind), line, id=f"{topic}-{number}")
    for topic, kind in TYPES.items()
    for number, line in enumerate((Path(__file__).parent / "v1" / f"{topic}.jsonl").read_bytes().splitlines())
]
decode_sample = MessageDecoder(Sample, "hpc").decode


def with_new_fields(value):
    if isinstance(value, list):
        return [with_new_fields(item) for item in value]
    if isinstance(value, dict) and ("v" in value or "id" in value):
        return {key: with_new_fields(item) for key, item in value.items()} | {"added_later": {"x": [1]}}
    return value


def places(value):
    """Yield (container, key) for every value inside a JSON document."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


def assert_read_whole_or_refused(decoder, value):
    try:
        message = decoder.decode(value)
    except UnreadableMessage as refusal:
        assert 0 < len(str(refusal).encode()) < 2500
    else:
        assert encode(decoder.decode(encode(message))) == encode(message)


@pytest.mark.parametrize(("decoder", "line"), FROZEN)
def test_a_version_1_message_keeps_every_value(decoder, line):
    assert json.loads(encode(decoder.decode(line))) == json.loads(line)


@pytest.mark.parametrize(("decoder", "line"), FROZEN)
def test_fields_that_a_later_release_adds_are_ignored(decoder, line):
    assert decoder.decode(json.dumps(with_new_fields(json.loads(line))).encode()) == decoder.decode(line)


@pytest.mark.parametrize(("decoder", "line"), FROZEN)
@settings(max_examples=100)
@given(data=st.data())
def test_fuzzed_bytes_are_read_or_refused(decoder, line, data):
    start = data.draw(st.integers(0, len(line)))
    end = start + data.draw(st.integers(0, 20))

    assert_read_whole_or_refused(decoder, line[:start] + data.draw(st.binary(max_size=8)) + line[end:])


@pytest.mark.parametrize(("decoder", "line"), FROZEN)
def test_every_field_given_every_odd_value_is_read_or_refused(decoder, line):
    odd_values = [None, True, -1, 2**63, 10**400, 1e308, float("nan"), "", "\0", "\ud800", "x" * 5000, [], [[]], {}]
    document = json.loads(line)
    for container, key in list(places(document)):
        original = container[key]
        for container[key] in odd_values:
            assert_read_whole_or_refused(decoder, json.dumps(document).encode())
        container[key] = original


def jobs(count):
    return [{"id": str(number), "since": 0, "uid": 1500, "cpu_s": 1.5, "mem": 2**31} for number in range(count)]


def test_a_sample_at_the_limits_is_read():
    assert len(decode_sample(sample_json("hpc", node="n" * 255, jobs=jobs(4096))).jobs) == 4096


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        pytest.param(sample_json("hpc", padding="x" * 1_000_000), "the limit is 1,000,000", id="size"),
        pytest.param(b'{"x":' + b"[" * 400_000 + b"]" * 400_000 + b"}", "nested too deeply", id="nesting"),
        pytest.param(sample_json("hpc", jobs=jobs(4097)), r"length <= 4096.*jobs", id="jobs"),
        pytest.param(sample_json("hpc", node="n" * 256), r"length <= 255.*node", id="name"),
        pytest.param(sample_json("hpc", sources={"cpu": "x" * 4097}), r"length <= 4096.*sources", id="text"),
        pytest.param(sample_json("hpc", v=2), "version 2.*upgrade", id="version"),
        pytest.param(sample_json("other"), "from cluster 'other'", id="cluster"),
    ],
)
def test_past_a_limit_the_refusal_names_it(value, cause):
    with pytest.raises(UnreadableMessage, match=cause):
        decode_sample(value)
