import pickle
import re
import subprocess
import sys

import pytest

from nodetide._options import settings_with_rules
from nodetide_consumers.detect.rule_tables import SettingsWithRules
from nodetide_runtime.settings import SettingsError, load_settings
from nodetide_schemas.settings import Settings
from tools.generate import ROOT


@pytest.fixture
def load(tmp_path):
    def load(text="", environment=None, flags=None):
        path = tmp_path / "nodetide.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings(str(path), environment or {}, flags or {}, extended=settings_with_rules)

    return load


def test_flags_beat_variables_which_beat_the_file(load):
    settings = load(
        'cluster = "file"\n[agent]\ninterval = 20\nnode = "file"',
        {"NODETIDE_AGENT_INTERVAL": "30", "NODETIDE_AGENT_NODE": "variable"},
        {"agent.node": "flag", "cluster": None},
    )
    assert (settings.cluster, settings.agent.interval, settings.agent.node) == ("file", 30, "flag")


@pytest.mark.parametrize(
    ("text", "wrong", "right"),
    [
        ("[agent]\nintervall = 5", "agent.intervall", "agent.interval"),
        ("[kafak]\nbrokers = 'a:1'", "kafak", "kafka"),
        ("[[detect.exempt]]\nusrs = ['ana']", "detect.exempt.usrs", "detect.exempt.users"),
        ("[detect.job_idel]\nwindow = 5", "detect.job_idel", "detect.job_idle"),
        ("[detect.job_idle]\nwindwo = 5", "detect.job_idle.windwo", "detect.job_idle.window"),
        ("[detect.job_idle]\n[agent]\nintervall = 5", "agent.intervall", "agent.interval"),
        ("brokers = 'a:1'", "brokers", "kafka.brokers"),
        ("[kafka]\ncluster = 'hpc'", "kafka.cluster", "cluster"),
    ],
)
def test_a_misspelt_key_names_the_nearest_right_one(load, text, wrong, right):
    with pytest.raises(SettingsError, match=rf"unknown setting {wrong} in .*did you mean {right}\?"):
        load(text)


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("NODETIDE_AGENT_INTERVALL", "NODETIDE_AGENT_INTERVAL"),
        ("NODETIDE_KAFKA", "NODETIDE_KAFKA_BROKERS"),
        ("NODETIDE_DETECT_JOB_IDLE_WINDWO", "NODETIDE_DETECT_JOB_IDLE_WINDOW"),
    ],
)
def test_a_misspelt_variable_names_the_nearest_right_one(load, wrong, right):
    with pytest.raises(SettingsError, match=rf"{wrong}; did you mean {right}\?"):
        load(environment={wrong: "5"})


def test_a_bad_value_names_the_key_and_where_it_came_from(load):
    with pytest.raises(SettingsError, match=r"agent\.interval from NODETIDE_AGENT_INTERVAL.*>= 1"):
        load(environment={"NODETIDE_AGENT_INTERVAL": "0.1"})
    with pytest.raises(SettingsError, match=r"cluster on the command line.*letters, digits"):
        load(flags={"cluster": "my cluster"})
    with pytest.raises(SettingsError, match=r"not valid TOML.*line 2"):
        load("[agent]\ninterval = 5s")


def test_librdkafka_properties_pass_through_however_they_are_written(load):
    settings = load(
        '[kafka.properties]\nlinger.ms = 7\n"client.rack" = "a"', {"NODETIDE_KAFKA_PROPERTIES_SSL_CA_PEM": "x"}
    )
    assert settings.kafka.properties == {"linger.ms": 7, "client.rack": "a", "ssl.ca.pem": "x"}


def test_a_file_saved_on_windows_reads_the_same(load):
    assert load(b'\xef\xbb\xbfcluster = "hpc"\r\n').cluster == "hpc"


def test_variables_that_kubernetes_adds_for_services_are_not_mistakes(load):
    links = {"NODETIDE_SERVE_SERVICE_HOST": "h", "NODETIDE_SERVE_PORT": "p", "NODETIDE_SERVE_PORT_8433_TCP": "t"}
    assert load(environment=links) == Settings()


def test_the_example_file_shows_the_real_defaults(load):
    example = (ROOT / "deploy/nodetide.toml").read_text()
    assert load(example) == SettingsWithRules()
    without_repeated_tables = re.sub(r"(?ms)^#\[\[.*?(?=^\[|\Z)", "", example)
    uncommented, count = re.subn(r"(?m)^#(?=\w+ = )", "", without_repeated_tables)
    assert count > 10
    assert load(uncommented) == SettingsWithRules()


def test_defaults_fill_only_what_no_other_layer_sets(tmp_path):
    path = tmp_path / "nodetide.toml"
    path.write_text('cluster = "default"\n')
    defaults = {
        "cluster": "lab",
        "store": "sqlite:///a",
        "server": "http://a",
        "kafka.brokers": "a:1",
        "log_level": None,
    }

    settings = load_settings(str(path), {"NODETIDE_STORE": "sqlite:///b"}, {"server": "http://b"}, lambda _: defaults)

    assert (settings.cluster, settings.store, settings.server) == ("default", "sqlite:///b", "http://b")
    assert (settings.kafka.brokers, settings.log_level) == ("a:1", "info")


def test_a_rules_table_is_layered_like_any_other_and_reaches_a_child_process(load):
    settings = load("[detect.job_idle]\ncpus_used = 2", {"NODETIDE_DETECT_NODE_SILENT_WINDOW": "30"})
    child = "import pickle, sys; d = pickle.load(sys.stdin.buffer).detect; "
    child += "print(d.job_idle.cpus_used, d.job_idle.window, d.node_silent.window, d.node_silent.severity)"
    said = subprocess.run([sys.executable, "-c", child], input=pickle.dumps(settings), capture_output=True, check=True)
    assert said.stdout.split() == [b"2.0", b"900.0", b"30.0", b"critical"]
    with pytest.raises(SettingsError, match=r"detect\.job_idle\.window in .*>= 0"):
        load("[detect.job_idle]\nwindow = -1")


def test_the_rules_are_not_imported_for_settings_that_name_none():
    def refuse():
        raise AssertionError("the rules were asked for")

    assert load_settings(None, {"NODETIDE_DETECT_INTERVAL": "5"}, {}, extended=refuse).detect.interval == 5


def test_a_settings_file_that_can_be_read_only_once_is_enough(nodetide):
    """A shell's `--config <(...)` is such a file. A note that `up` left makes the command look for defaults too."""
    (nodetide.state_home / "nodetide").mkdir()
    note = '{"v": 1, "cluster": "lab", "brokers": null, "store": null, "server": null}'
    (nodetide.state_home / "nodetide" / "up.json").write_text(note)

    result = nodetide.run("doctor", "detect", "--config", "/dev/stdin", input='cluster = "piped"\n')

    assert "for cluster piped" in result.stdout
