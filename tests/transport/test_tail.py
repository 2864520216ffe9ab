import json

import pytest

from nodetide_runtime.transport import transport_for
from nodetide_schemas.topics import STATE


@pytest.fixture
def env(local_settings):
    producer = transport_for(local_settings, "test").producer()
    values = (b'{\n"name": "a\\u001b[2J\xc2\x9b"}', b"junk", None, b'{"n": 3}')
    producer.deliver(STATE, [("user/ana", value) for value in values])
    return {"NODETIDE_LOCAL_LOG_FILE": local_settings.local_log.file, "NODETIDE_CLUSTER": local_settings.cluster}


def test_each_message_is_one_line_of_json_that_cannot_drive_a_terminal(nodetide, env):
    result = nodetide.run("tail", "state", "--no-follow", env=env, check=True)
    lines = result.stdout.splitlines()
    assert list(map(json.loads, lines)) == [{"name": "a\x1b[2J\x9b"}, {"key": "user/ana", "deleted": True}, {"n": 3}]
    assert all(line.isprintable() for line in lines)
    assert "offset 1, which is not JSON" in result.stderr


def test_it_takes_a_topics_whole_name_a_start_and_a_limit(nodetide, env):
    name = f"nodetide.{env.pop('NODETIDE_CLUSTER')}.state"
    assert len(nodetide.run("tail", name, "--since", "5m", "-n", "2", env=env, check=True).stdout.splitlines()) == 2


def test_errors_name_the_cause(nodetide):
    assert "choose from samples, scheduler" in nodetide.run("tail", "sample").stderr
    assert "start `nodetide up` first" in nodetide.run("tail", "samples").stderr
