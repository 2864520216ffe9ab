"""The ways to install, and the README's commands, each from a copy of the tree and in a new environment."""

import re
import shutil
import signal
import sys
from pathlib import Path

import httpx
import pytest

from tests.services.processes import Process, find_program, free_port, run_checked, wait_until
from tests.system.running import get

ROOT = Path(__file__).parents[2]


@pytest.fixture
def clone(tmp_path):
    """A repository that holds the working tree's files, and nothing that git ignores."""
    git, folder = find_program("git", "git"), tmp_path / "clone"
    for name in run_checked(
        [git, "ls-files", "--cached", "--others", "--exclude-standard"], cwd=ROOT
    ).stdout.splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m."],
    ):
        run_checked([git, *command], cwd=folder)
    return folder


@pytest.fixture
def newcomer(nodetide):
    """The environment of someone with no settings, but for a port that is sure to be free, and that port's URL."""
    address = f"127.0.0.1:{free_port()}"
    env = {name: value for name, value in nodetide.env.items() if not name.startswith(("MAKE", "ARGS", "VIRTUAL_ENV"))}
    return env | {"NODETIDE_SERVE_LISTEN": address}, f"http://{address}"


def wait_for_data(process, url):
    process.wait_for_output("Ctrl-C stops it", timeout=400)
    wait_until(lambda: get(url, "users")["items"] and get(url, "cluster").get("scheduler"), what="users and a poll")


@pytest.mark.full
def test_the_readmes_commands_work_in_a_fresh_clone(clone, newcomer, tmp_path):
    env, url = newcomer
    starts, while_it_runs, *_ = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "README.md").read_text())
    for line in starts.splitlines():
        with Process(["bash", "-c", line], tmp_path / "make.log", cwd=clone, env=env) as make:
            wait_for_data(make, url)
            script = while_it_runs.replace("http://127.0.0.1:8433", url)
            shown = run_checked(["bash", "-ec", script], cwd=clone, env=env).stdout
            assert "nodetide_node_load1{" in shown and re.search(r"ok +samples", shown)
            make.signal_group(signal.SIGINT)
            make.wait()
            wait_until(lambda make=make: "nodetide has stopped" in make.output(), what="a clean stop")


@pytest.mark.full
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_nodetide_works_outside_the_checkout(source, clone, newcomer, tmp_path):
    env, url = newcomer
    run_checked([sys.executable, "-m", "venv", tmp_path / "venv"])
    pip, package = tmp_path / "venv/bin/pip", f"git+file://{clone}"
    if source == "wheel":
        run_checked([pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, clone], timeout=400)
        (package,) = tmp_path.glob("nodetide-*.whl")
    run_checked([pip, "install", "--constraint", clone / "constraints.txt", package], timeout=400)
    shutil.rmtree(clone)
    with Process([tmp_path / "venv/bin/nodetide", "up"], tmp_path / "up.log", cwd=tmp_path, env=env) as up:
        wait_for_data(up, url)
        assert "<title>" in httpx.get(url, trust_env=False).raise_for_status().text
        assert up.stop(signal.SIGINT) == 0
        assert "Traceback" not in up.output()


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_every_link_in_the_manual_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
