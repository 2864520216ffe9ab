import gc
import inspect
import re
import sys
import tracemalloc
from pathlib import Path

import pytest
from confluent_kafka import murmur2
from msgspec.structs import replace

from benchmarks.detect_accuracy import Score, run_fleet
from nodetide_consumers.detect.earlier_findings import EarlierFindings
from nodetide_consumers.detect.engine import Engine
from nodetide_consumers.detect.rule import JobRule
from nodetide_consumers.detect.rule_tables import DetectSettingsWithRules
from nodetide_consumers.detect.rules import RULE_NAMES, RULE_TABLE
from nodetide_consumers.detect.rules.job_idle import JobIdleSettings, JobStalledSettings
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings.detect import Exemption
from nodetide_schemas.settings.simulate import SimulateSettings
from tests.detect.scene import GIB, START, Scene, rules
from tests.services.processes import run_checked


class Partitions:
    def __init__(self, *numbers):
        self.numbers = set(numbers)

    @property
    def owns_fleet(self):
        return 0 in self.numbers

    @property
    def owns_all(self):
        return len(self.numbers) == 2

    def owns(self, key):
        return murmur2(key.encode(), 2) in self.numbers


def feed(engine, history, since=0, until=float("inf")):
    return [change for message, at in history if since <= at < until for change in engine.add(message, at)]


def by_id(findings):
    return sorted(findings, key=lambda finding: (finding.id, finding.resolved or 0, finding.revision))


@pytest.fixture(scope="module")
def troubled():
    """Two hours in which faults of jobs, an array, nodes and a rack too large to list begin and end."""
    scene = Scene(nodes=120, interval=30)
    names = list(scene.listed)
    for number in range(12):
        begins, ends = 300 + number * 400, 2000 + number * 400
        on, owner = [names[number]], {"user": f"user{number}"}
        scene.run(str(number), on, cpus_used=lambda s, a=begins, b=ends: 0 if a <= s < b else 8, job=owner)
        scene.run(f"5{number}", on, cpus_used=0.0, cpu_s=0, job={"array_id": "500"})
        scene.readings[names[number]]["mem_available"] = lambda s, a=begins, b=ends: GIB if a <= s < b else 64 * GIB
    scene.play(600)
    scene.silent.update(names[12:])
    scene.play(1200)
    scene.silent = {names[20], names[-1]}  # one that the finding lists, and one that it does not
    scene.play(600)
    scene.silent.add(names[30])
    scene.play(1800)
    scene.silent.remove(names[30])
    scene.play(1200)
    scene.silent.clear()
    scene.end("0")
    scene.end("1")
    scene.play(1800)
    assert set(rules(scene.resolved)) == {"job_stalled", "node_memory_exhausted", "node_silent"}
    assert [finding.node_count for finding in scene.resolved if finding.rule == "node_silent"] == [1, 108]
    return scene


def test_the_table_holds_every_rule_of_the_folder():
    files = Path(inspect.getfile(RULE_TABLE[0])).parent.glob("*.py")
    written = [name for file in files for name in re.findall(r'(?m)^    name = "(\w+)"', file.read_text())]
    assert sorted(written) == sorted(RULE_NAMES)


def test_a_rule_with_a_table_takes_its_defaults_from_its_class():
    """Values given to the constructor would be lost as soon as a user set one key of the table."""
    tables = DetectSettingsWithRules()
    assert [rule.name for rule in RULE_TABLE if rule.limits_in(tables) != rule.defaults] == []


def test_the_manual_lists_every_rule():
    page = (Path(__file__).parents[2] / "docs/findings.md").read_text()
    assert [name for name in RULE_NAMES if f"| `{name}` |" not in page] == []


def test_two_replicas_give_between_them_what_one_gives(troubled):
    halves = [feed(Engine("test", troubled.settings, Partitions(number)), troubled.history) for number in (0, 1)]
    assert all(halves)
    assert by_id(halves[0] + halves[1]) == by_id(troubled.changes)


@pytest.mark.parametrize("minute", [11, 25, 50, 75, 91])
def test_a_take_over_changes_no_finding(troubled, minute):
    died, took_over = START + minute * 60_000, START + (minute + 1) * 60_000
    published = feed(Engine("test", troubled.settings), troubled.history, until=died)
    heir = Engine("test", troubled.settings)
    earlier = EarlierFindings(resolved_since=0)
    for finding in published:
        earlier.add(finding)
    heir.inherit(earlier.latest.values(), took_over, earlier.worst)
    later = feed(heir, troubled.history, since=took_over - (heir.longest_window + 120) * 1000)

    def events(findings):
        return [(each.id, each.resolved is None, each.severity, each.node_count) for each in by_id(findings)]

    assert events(published + later) == events(troubled.changes)
    inherited = {finding.id for finding in published}
    assert all(finding.resolved >= took_over for finding in later if finding.id in inherited and finding.resolved)


def test_recovered_findings_wait_a_whole_window_and_then_change_only_if_cured():
    before = Scene()
    for job in ("7", "8", "9"):
        before.run(job, cpus_used=0.0)
    recovered = before.play(960)
    before.end("8")
    before.change("9", cpus_used=8.0)
    before.engine = Engine("test", before.settings)
    before.engine.inherit(recovered, before.now)
    assert before.play(1790) == before.resolved == []
    assert before.play(1800) == []
    assert [finding.job for finding in before.resolved] == ["8"]
    assert [(finding.job, finding.severity) for finding in before.updates] == [("9", "info")]


def test_a_finding_that_was_opened_twice_or_whose_rule_is_off_resolves():
    scene = Scene()
    scene.run("7", cpus_used=0.0)
    (finding,) = scene.play(960)
    twin = replace(finding, id=finding.id + "0", opened=finding.opened + 10_000)
    retired = replace(finding, id="old_rule:7@1", rule="old_rule")
    scene.engine = Engine("test", scene.settings)
    scene.engine.inherit([twin, finding, retired], scene.now)
    assert scene.play(2000) == []
    assert {resolved.id for resolved in scene.resolved} == {twin.id, retired.id}


def test_what_goes_to_another_replica_is_neither_resolved_nor_reopened(troubled):
    share, middle = Partitions(0, 1), START + 3_000_000
    engine = Engine("test", troubled.settings, share)
    feed(engine, troubled.history, until=middle)
    so_far = len(feed(Engine("test", troubled.settings), troubled.history, until=middle))
    share.numbers = {1}
    engine.drop_unowned()
    expected = troubled.changes[so_far:]
    assert by_id(feed(engine, troubled.history, since=middle)) == by_id(filter(engine.owns, expected)) != []


@pytest.mark.parametrize("step", [30, 600, 365 * 86_400])
def test_detection_goes_on_when_the_clock_steps_back(step):
    scene = Scene()
    scene.run("7", cpus_used=0.0, age=step + 3600)
    scene.run("8", cpus_used=0.0, age=step + 3600)
    before = scene.play(960)
    scene.start -= step * 1000
    scene.end("8")
    scene.silent.add("n003")
    assert [(finding.rule, finding.nodes) for finding in scene.play(210)] == [("node_silent", ["n003"])]
    assert scene.play(2400) == []
    (cured,) = scene.resolved
    assert (cured.id, cured.resolved >= cured.opened) == (before[1].id, True)


def test_one_broker_that_is_slow_is_no_step_back():
    scene = Scene()
    scene.run("7", cpus_used=0.0)
    scene.play(960)
    stamped = [(message, at - 300_000 * (getattr(message, "node", "") == "n004")) for message, at in scene.history]
    assert "job_stalled" in rules(feed(Engine("test", scene.settings), stamped))


def test_what_novelty_has_learnt_survives_a_replay():
    scene = Scene(nodes=1)
    scene.play(4 * 3600)
    earlier, scene.engine = scene.engine, Engine("test", scene.settings)
    scene.engine.keep_learning_of(earlier)
    assert feed(scene.engine, scene.history, since=scene.now - 1_920_000) == []
    scene.readings["n001"]["cpu_busy"] = 0.95
    assert rules(scene.play(300)) == ["node_novelty"]


@pytest.mark.parametrize(
    ("exemption", "spared"),
    [
        (Exemption(users=("ben",)), {"2"}),
        (Exemption(queues=("inter*",)), {"3"}),
        (Exemption(qos=("debug",)), {"2", "3"}),
        (Exemption(qos=("debug",), accounts=("ops",)), {"3"}),
        (Exemption(users=("ben",), rules=("job_idle",)), set()),
        (Exemption(nodes=("n00[34]",)), {"3", "n004"}),
        (Exemption(queues=("cpu",), rules=("node_*",)), {"n004"}),
    ],
)
def test_exemptions(exemption, spared):
    scene = Scene(exempt=[exemption])
    scene.run("1", cpus_used=0.0)
    scene.run("2", cpus_used=0.0, job={"user": "ben", "qos": "debug"})
    scene.run("3", ["n003"], cpus_used=0.0, job={"queues": ["interactive"], "qos": "debug", "account": "ops"})
    scene.silent.add("n004")
    assert {finding.job or finding.nodes[0] for finding in scene.play(1000)} == {"1", "2", "3", "n004"} - spared


@pytest.mark.parametrize(("exemption", "words"), [(Exemption(), "is empty"), (Exemption(rules=("idle",)), "job_idle")])
def test_an_exemption_that_cannot_be_meant_is_refused(exemption, words):
    with pytest.raises(NodetideError, match=words):
        Scene(exempt=[exemption])


def test_thresholds_windows_and_severities_are_settings():
    scene = Scene(
        job_idle=JobIdleSettings(window=60, cpus_used=3, severity="critical"),
        job_stalled=JobStalledSettings(enabled=False),
    )
    scene.run("7", cpus_used=0.9, cpu_s=10, cpus=2)
    scene.run("8", cpus_used=0.0)
    assert [(finding.job, finding.severity) for finding in scene.play(80) + scene.play(1800)] == [("7", "critical")]


def test_the_documented_rule_works_as_written():
    page = (Path(__file__).parents[2] / "docs/findings.md").read_text()
    written = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], written)
    scene = Scene()
    scene.engine = Engine("test", scene.settings, rule_table=[*RULE_TABLE, written["JobTooManyProcesses"]])
    scene.run("7", procs=9000)
    scene.run("8")
    assert [finding.summary for finding in scene.play(700)] == ["Job 7 runs 9000 processes."]


def test_the_documented_settings_class_becomes_a_table(tmp_path):
    """Follows the manual in a new process, since the tables are built once, from RULE_TABLE."""
    page = (Path(__file__).parents[2] / "docs/findings.md").read_text()
    script = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    script += """
from nodetide._options import read_settings
from nodetide_consumers.detect import rules

JobTooManyProcesses.defaults = JobTooManyProcessesSettings()
rules.RULE_TABLE += (JobTooManyProcesses,)
limits = JobTooManyProcesses(read_settings("nodetide.toml", find_up=False).detect).limits
print(limits.procs, limits.window, limits.severity)
"""
    (tmp_path / "nodetide.toml").write_text("[detect.job_too_many_processes]\nprocs = 70\n")
    env = {"NODETIDE_DETECT_JOB_TOO_MANY_PROCESSES_SEVERITY": "info"}
    assert run_checked([sys.executable, "-c", script], cwd=tmp_path, env=env).stdout == "70 600.0 info\n"


def test_a_broken_rule_costs_no_other_rule(caplog):
    class Broken(JobRule):
        name = "broken"

        def check(self, job):
            return 1 / 0

    scene = Scene()
    scene.run("7", cpus_used=0.0)
    scene.play(960)
    engine = Engine("test", scene.settings, rule_table=[Broken, *RULE_TABLE])
    assert rules(feed(engine, scene.history)) == ["job_stalled"]
    assert engine.rule_errors > 1
    assert caplog.text.count("the rule broken failed") == 1


@pytest.mark.parametrize("share", [None, Partitions(1)])
def test_memory_stays_level_as_jobs_and_findings_come_and_go(share):
    scene = Scene(nodes=2, interval=30)
    scene.engine = Engine("test", scene.settings, share)

    def churn(first):
        for number in range(first, first + 15):
            scene.run(str(number), cpus_used=0.0)
            scene.play(1020)
            scene.end(str(number))
        scene.history.clear()
        scene.changes.clear()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early, late = churn(100), churn(200)
    finally:
        tracemalloc.stop()
    assert late - early < 4000


def test_a_simulated_fleets_faults_are_found():
    score = Score()
    run_fleet(SimulateSettings(nodes=40, seed=11, fault_rate=20), 1.5, score)
    faults = sum(map(len, score.delays.values()))
    assert faults > 25
    assert len(score.missed) <= 0.05 * faults
    assert score.false_alerts == []
