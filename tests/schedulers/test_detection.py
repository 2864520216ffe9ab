"""A scheduler is taken to be here when it is set up, and not when its packages are merely installed."""

import pytest

GRID_ENGINE_MASTER = "default/common/act_qmaster"


@pytest.fixture
def bare(site, monkeypatch):
    """A machine with only the test's commands, and with each scheduler's configuration in the same folder."""
    monkeypatch.setenv("PATH", str(site.folder))
    monkeypatch.setenv("PBS_CONF_FILE", str(site.folder / "pbs.conf"))
    for variable in ("PBS_HOME", "SGE_ROOT", "LSF_ENVDIR"):
        monkeypatch.setenv(variable, str(site.folder))
    for variable in ("PBS_SERVER", "PBS_DEFAULT", "SGE_CELL"):
        monkeypatch.delenv(variable, raising=False)
    return site


@pytest.mark.parametrize(
    ("scheduler", "command", "file", "as_installed", "set_up"),
    [
        ("pbs", "pbsnodes", "pbs.conf", "PBS_SERVER=CHANGE_THIS_TO_PBS_SERVER_HOSTNAME", "PBS_SERVER=head"),
        ("pbs", "pbsnodes", "server_name", "torqueserver", "head"),
        ("gridengine", "qhost", GRID_ENGINE_MASTER, "", "head"),
        ("lsf", "bhosts", "lsf.conf", "# LSF_MASTER_LIST=", "LSF_MASTER_LIST=head"),
    ],
)
def test_it_takes_both_commands_and_a_configuration(bare, scheduler, command, file, as_installed, set_up):
    configuration = bare.folder / file
    configuration.parent.mkdir(parents=True, exist_ok=True)
    configuration.write_text(f"{set_up}\n")
    assert bare.poller().scheduler == "fork"

    bare.script(command, "")
    assert bare.poller().scheduler == scheduler

    configuration.write_text(f"{as_installed}\n")
    assert bare.poller().scheduler == "fork"

    configuration.unlink()
    assert bare.poller().scheduler == "fork"


@pytest.mark.parametrize(
    ("answer", "scheduler"), [("echo head:9618", "htcondor"), ("echo Not defined: COLLECTOR_HOST >&2; exit 1", "fork")]
)
def test_htcondor_needs_a_central_manager(bare, answer, scheduler):
    bare.script("condor_status", "")
    bare.answer("condor_config_val COLLECTOR_HOST", answer)

    assert bare.poller().scheduler == scheduler
