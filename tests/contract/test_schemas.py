import json

import jsonschema
import pytest

from nodetide_schemas.codec import MessageDecoder, UnreadableMessage, encode
from nodetide_schemas.sample import Sample
from tools.generate import SCHEMAS, generated_files
from tools.message_reference import MESSAGES


def example(topic):
    return json.loads((SCHEMAS / f"examples/{topic}.v1.json").read_text())


def schema(topic):
    return json.loads((SCHEMAS / f"{topic}.v1.schema.json").read_text())


def test_generated_files_are_up_to_date():
    stale = [path.name for path, text in generated_files().items() if path.read_text() != text]
    assert not stale, "run `make generate`"


@pytest.mark.parametrize("topic", MESSAGES)
def test_each_example_fits_its_schema_and_survives_the_codec(topic):
    jsonschema.validate(example(topic), schema(topic))
    message = MessageDecoder(MESSAGES[topic]).decode(json.dumps(example(topic)).encode())
    assert json.loads(encode(message)) == example(topic)


@pytest.mark.parametrize("topic", MESSAGES)
def test_fields_from_a_later_release_are_ignored(topic):
    later = example(topic) | {"added_later": {"a": [1]}}
    jsonschema.validate(later, schema(topic))
    assert json.loads(encode(MessageDecoder(MESSAGES[topic]).decode(json.dumps(later).encode()))) == example(topic)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"cpu_busy": 47}, "cpu_busy"),
        ({"mem_total": -1}, "mem_total"),
        ({"jobs": [{"id": 5150, "since": 0}]}, r"jobs\[0\].id"),
        ({"cluster": "a.b"}, "cluster"),
        ({"cluster": "hpc\n"}, "cluster"),
        ({"v": 2}, "version 2"),
    ],
)
def test_the_schema_and_the_decoder_refuse_the_same_samples(change, cause):
    sample = example("samples") | change
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(sample, schema("samples"))
    with pytest.raises(UnreadableMessage, match=cause):
        MessageDecoder(Sample).decode(json.dumps(sample).encode())


def test_a_sample_of_another_cluster_is_refused():
    with pytest.raises(UnreadableMessage, match="from cluster 'hpc', not 'other'"):
        MessageDecoder(Sample, "other").decode(json.dumps(example("samples")).encode())
