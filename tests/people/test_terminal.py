"""`nodetide top` and `nodetide job`, piped and in a real terminal."""

import json
import shlex
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from nodetide_consumers.terminal.sparkline import sparkline
from tests.live.examples import LOGIN
from tests.live.serving import example_live, serving
from tests.people.site import NASTY, NASTY_AS_TEXT
from tests.services.processes import find_program, run_checked, wait_until


def printed(site, *arguments, **options):
    return site.nodetide.run(*arguments, "--server", site.url, check=True, **options).stdout


def rows(text):
    return [" ".join(line.split()) for line in text.splitlines()]


class Terminal:
    def __init__(self, socket):
        self._tmux = [find_program("tmux", "tmux"), "-u", "-f", "/dev/null", "-S", str(socket)]

    def tmux(self, *arguments, **options):
        return run_checked([*self._tmux, *arguments], **options).stdout

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def shows(self, *texts):
        """Wait until all of `texts` are on the screen, and return its lines."""

        def screen():
            lines = rows(self.tmux("capture-pane", "-p"))
            return all(text in "\n".join(lines) for text in texts) and lines

        return wait_until(screen, what=f"the screen to show {texts}")


@contextmanager
def in_terminal(site, socket, *arguments):
    terminal = Terminal(socket)
    command = shlex.join([sys.executable, "-m", "nodetide", *arguments]) + '; echo "status $?"; exec cat'
    terminal.tmux("new-session", "-d", "-x", "80", "-y", "24", command, env=site.nodetide.env | {"LANG": "C.UTF-8"})
    try:
        yield terminal
    finally:
        terminal.tmux("kill-server")


def test_top_switches_sorts_searches_scrolls_and_quits_on_a_small_screen(site, tmp_path):
    with in_terminal(site, tmp_path / "tmux", "top", "--server", site.url) as terminal:
        screen = terminal.shows("[jobs]", "102 ana relax", "101 mallory <img src=x", "q quit")
        assert "59/60 nodes up, 2 running, 1 pending, 2 findings" in screen[0]
        assert screen[23].endswith("q quit")
        terminal.press("n")
        assert terminal.shows("[nodes]", "1-18 of 60")[5].startswith("cn3 ")
        terminal.press("End")
        assert terminal.shows("43-60 of 60")[22].startswith("cn60 not reporting")
        terminal.press("/", "cn4", "Enter", "r")
        assert terminal.shows("1-11 of 11", "CPU%↑")[15].startswith("cn4 ")
        terminal.tmux("resize-window", "-x", "160", "-y", "30")
        terminal.press("Escape")
        terminal.shows("1-24 of 60")
        terminal.press("f")
        terminal.shows(NASTY_AS_TEXT)
        terminal.press("q")
        assert "status 0" in terminal.shows("status")


def test_top_shows_a_login_node_and_its_users_apart(nodetide, tmp_path):
    with serving(example_live(more=[LOGIN])) as client:
        site = SimpleNamespace(nodetide=nodetide)
        with in_terminal(site, tmp_path / "tmux", "top", "users", "--server", str(client.base_url)) as terminal:
            screen = terminal.shows("[users]", "1-2 of 2", "Not counted above: 1 unlisted node, 3.2 of 64 CPUs busy")
            assert "3/4 nodes up, 2 running" in screen[0]
            terminal.press("l")
            terminal.shows("[unlisted]", "ana login1 2 6 2.5 4 GiB", "carol login1 1 2")
            terminal.press("n")
            terminal.shows("login1 unlisted")


@pytest.mark.full
def test_top_says_when_the_server_goes_and_carries_on_when_it_returns(site, tmp_path):
    process, url = site.serve()
    with in_terminal(site, tmp_path / "tmux", "top", "--server", url, "--interval", "0.5") as terminal:
        terminal.shows("102 ana")
        process.stop()
        terminal.shows("Disconnected", "102 ana")
        process, _ = site.serve(port=int(url.rpartition(":")[2]))
        wait_until(lambda: "Disconnected" not in str(terminal.shows("102 ana")))
    process.stop()


def test_piped_top_prints_each_table_once(site):
    text = printed(site, "top")
    assert {"Jobs: 3", "Nodes: 10 of 60", "Users: 2", "Findings: 2"} <= set(rows(text))
    assert "ana 1 1 16 14 88% 4 GiB 12% - -" in rows(text)
    assert text.count(NASTY_AS_TEXT) == 2
    assert text.replace("\n", "").isprintable()


def test_top_filters_and_sorts_as_json(site):
    jobs = json.loads(printed(site, "top", "jobs", "--user", "ana", "--sort", "-cpus_alloc", "--json"))
    assert [job["id"] for job in jobs] == ["103", "102"]
    on_node = json.loads(printed(site, "top", "--node", "cn2", "--json"))
    assert [job["name"] for job in on_node["jobs"]] == [NASTY]
    assert [node["name"] for node in on_node["nodes"]] == ["cn2"]


def test_a_running_job_is_shown_by_node_with_its_memory_split(site):
    lines = rows(printed(site, "job", "102"))
    assert {"cn3 8 8 8 100% 16 GiB 12%", "cn4 8 6 6 75% 16 GiB 12%", "cn3 2 GiB 1.5 GiB 512 MiB 3 GiB -"} <= set(lines)
    assert lines[lines.index("Over time") + 1].startswith("CPU ▇▇▇")


def test_a_failed_job_opens_with_the_cause_and_its_nodes_findings(site):
    lines = rows(printed(site, "job", "90"))
    assert lines[1].startswith("Failed after 10m 00s, because node cn60 failed.")
    assert lines[3:5] == ["Findings on its nodes", "warning Node cn60 has gone silent."]


def test_a_jobs_name_is_text_in_its_report_even_without_unicode(site):
    text = printed(site, "job", "101", env={"PYTHONIOENCODING": "ascii"})
    assert text.count(NASTY_AS_TEXT) == 2
    assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["job", "7"], "no job '7' is known"),
        (["top", "jobs", "--sort", "speed"], "unknown field in sort: 'speed'"),
        (["top", "users", "--node", "cn1"], "--node does not apply to users"),
    ],
)
def test_a_mistake_is_named(site, arguments, complaint):
    result = site.nodetide.run(*arguments, "--server", site.url)
    assert result.returncode != 0
    assert complaint in result.stderr


def test_a_sparkline_keeps_peaks_and_gaps():
    assert sparkline([0, 0, 0, 8, None, None, 4.5, 1], top=8, width=4) == "▁█ ▅"
