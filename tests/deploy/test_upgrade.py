"""The documented upgrade, from 0.1.0 with a history and an agent's backlog."""

import json
import os
import re

import pytest

from nodetide import __version__
from tests.deploy.manual import ROOT, bash, code_blocks, copy_sources, swapped
from tests.services.processes import Process, free_port, run_checked, wait_until
from tests.services.release import unpack_first_release
from tests.system.running import query

pytestmark = [pytest.mark.full, pytest.mark.timeout(1500)]

PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def build_kit(clone):
    (step,) = code_blocks("install.md", "1.")
    run_checked(bash(step), cwd=clone, env=os.environ | {"PATH": PATH}, timeout=600)
    return clone / "build/kit"


def test_the_upgrade_replaces_the_code_and_keeps_the_history_and_the_backlog(nodetide, kafka, cluster, tmp_path):
    home, database = tmp_path / "opt", tmp_path / "history.db"
    env = nodetide.env | {
        "NODETIDE_CLUSTER": cluster,
        "NODETIDE_KAFKA_BROKERS": kafka.address,
        "NODETIDE_STORE": f"sqlite:///{database}",
        "NODETIDE_AGENT_SPOOL": str(tmp_path / "spool"),
        "NODETIDE_AGENT_INTERVAL": "1",
    }

    def follow(script, kit):
        run_checked(bash(swapped(script, {"/opt/nodetide": home})), cwd=kit, env={"PATH": PATH}, timeout=600)

    def run(*arguments):
        return run_checked([home / "bin/nodetide", *arguments], cwd=tmp_path, env=env).stdout

    def start(role, *options):
        return Process([home / "bin/nodetide", role, *options], tmp_path / f"{role}.log", cwd=tmp_path, env=env)

    def samples():
        return set(query(database, "SELECT epoch, seq FROM node_samples"))

    old_kit = build_kit(unpack_first_release(tmp_path / "old"))
    follow(code_blocks("install.md", "2.")[0] + code_blocks("install.md", "3.")[0].splitlines()[0], old_kit)
    assert run("--version").split()[-1] == "0.1.0"
    run("topics")
    with start("sink") as sink, start("agent") as agent:
        wait_until(lambda: len(samples()) >= 3, what="a history", ignore=(Exception,))
        assert (agent.stop(), sink.stop()) == (0, 0)
    history = samples()
    with start("agent", "--kafka", f"127.0.0.1:{free_port()}") as agent:

        def spooled():
            records = b"".join(path.read_bytes() for path in (tmp_path / "spool").rglob("*.spool"))
            found = re.findall(rb'"epoch":"(\w+)","seq":(\d+)', records)
            return {(epoch.decode(), int(seq)) for epoch, seq in found if epoch.decode() not in dict(history)}

        wait_until(lambda: len(spooled()) >= 5, what="a backlog")
        assert agent.stop() == 0
    backlog = spooled()

    copy_sources(tmp_path / "new")
    follow(code_blocks("install.md", "Upgrading")[0], build_kit(tmp_path / "new"))

    assert run("--version").split()[-1] == __version__ != "0.1.0"
    (installed,) = home.glob("lib/*/site-packages/nodetide_agent")
    source = ROOT / "agent/nodetide_agent"
    assert {it.relative_to(installed) for it in installed.rglob("*.py")} == {
        it.relative_to(source) for it in source.rglob("*.py")
    }
    with start("sink"), start("agent"):
        wait_until(lambda: samples() >= history | backlog, what="the history and the backlog")
    assert json.loads(run("report", "--json")) == []
    assert run("rejected", "--json") == ""
