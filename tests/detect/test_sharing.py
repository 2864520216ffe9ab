"""Replicas that each decode only their share give between them what one gives from whole messages."""

import pytest
from confluent_kafka import murmur2
from msgspec.structs import replace

from nodetide_agent.simulator.fleet import Fleet
from nodetide_consumers.detect.engine import Engine
from nodetide_consumers.detect.rule_tables import DetectSettingsWithRules
from nodetide_consumers.detect.rules import RULE_TABLE
from nodetide_consumers.detect.rules.job_gpu_idle import JobGpuIdle
from nodetide_consumers.detect.site_rules import all_rules
from nodetide_consumers.model.others import OtherPart
from nodetide_runtime import plugins
from nodetide_runtime.transport import Message
from nodetide_schemas.codec import UnreadableMessage, encode
from nodetide_schemas.sample import JobGpu, Sample
from nodetide_schemas.scheduler import FinishedRun
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.detect import Threshold
from nodetide_schemas.settings.simulate import SimulateSettings
from nodetide_schemas.snapshot_parts import split_snapshot
from tests.detect.scene import GIB, START, Scene, gpu, rules

CLUSTER = "sim-test"


class Share:
    def __init__(self, place, replicas):
        self._place, self._replicas = place, replicas
        self.owns_fleet, self.owns_all = place == 0, replicas == 1

    def owns(self, key):
        return murmur2(key.encode(), 12) % self._replicas == self._place


def as_messages(history):
    for content, at in history:
        is_sample = isinstance(content, Sample)
        for each in [content] if is_sample else split_snapshot(content, CLUSTER, "poller", at):
            yield Message(
                "samples" if is_sample else "scheduler",
                0,
                0,
                at,
                getattr(each, "node", "poller").encode(),
                encode(each),
            )


def play(engine, messages):
    found = []
    for message in messages:
        decode = engine.decode_sample if message.topic == "samples" else engine.decode_part
        found += engine.add(decode(message), message.appended)
    assert engine.rule_errors == 0
    return found


def check_shares(history, settings, table=RULE_TABLE):
    def in_order(findings):
        return sorted(findings, key=lambda each: (each.id, each.resolved or 0, each.revision))

    alone, messages = Engine(CLUSTER, settings, rule_table=table), list(as_messages(history))
    expected = [change for content, at in history for change in alone.add(content, at)]
    for replicas in (1, 2, 4):
        shares = [play(Engine(CLUSTER, settings, Share(place, replicas), table), messages) for place in range(replicas)]
        assert in_order(each for share in shares for each in share) == in_order(expected)
    return expected


@pytest.mark.parametrize("scheduler", ["slurm", None])
def test_rules_that_look_past_their_own_job_agree(scheduler):
    scene = Scene(cluster=CLUSTER, nodes=6, scheduler=scheduler, job_gpu_idle=replace(JobGpuIdle.defaults, window=600))
    users = [f"user{number}" for number in range(8)]
    assert {murmur2(user.encode(), 12) % 4 for user in users} == {0, 1, 2, 3}
    scene.readings["n003"]["gpus"] = [gpu(minor, util=0.9 * (minor % 2), power_w=60.0) for minor in range(8)]
    for number, user in enumerate(users):
        owner = {"job": {"user": user}, "user": user}
        scene.run(f"1{number}", ["n001", "n002"], cpus_used=0.0, **owner)
        uses = [JobGpu(uuid=f"GPU-{number}", mem=GIB)] if number % 2 else None
        scene.run(f"2{number}", ["n003"], gpu_minors=[number], gpus=uses, **owner)
        scene.run(f"3{number}", ["n004"], oom_kills=0, **owner)
        scene.run(f"4{number}", ["n005"], **owner)
    scene.run("50", ["n006"], job={"user": "user1"}, user="user2", cpus_used=0.0)  # the node has another name for them
    scene.play(310)
    # One job vanishes in a kill, and another outlives a kill of its own. Then a job outlives its end.
    scene.end("30")
    scene.readings["n004"]["oom_kills"] = 1
    scene.play(60)
    scene.end("31")
    scene.change("32", oom_kills=1)
    scene.readings["n004"]["oom_kills"] = 2
    scene.end("43", lives_on=True)
    scene.play(1000)
    scene.silent.add("n005")
    scene.readings["n001"]["mem_available"] = GIB
    scene.play(700)

    found = check_shares(scene.history, scene.settings)

    assert {each.job for each in found if each.rule == "job_oom_killed"} == ({"30", "32"} if scheduler else {"32"})
    assert {"job_stalled", "node_memory_exhausted"} <= set(rules(found))
    assert not scheduler or {"job_gpu_idle", "node_leftover_job", "node_silent"} <= set(rules(found))


class BigJob(plugins.JobRule):
    advice, window = "Look.", 10

    def check(self, job):
        return plugins.Fault("is big", {"mem": job.mem_used}) if job.mem_used > 8 * GIB else None


class BusyNode(plugins.NodeRule):
    advice, window = "Look.", 10

    def check(self, sample):
        return plugins.Fault("is busy", {}) if sum(job.procs for job in sample.jobs) > 3 else None


@pytest.mark.parametrize("plugin", [BigJob, BusyNode])
def test_a_sites_own_rules_agree(plugin, monkeypatch):
    monkeypatch.setattr(plugins, "load_plugin", lambda *_: (plugin, None))
    hot = Threshold(name="hot", series="celsius", above=80, window=10, advice="Cool it.")
    scene = Scene(cluster=CLUSTER, nodes=12, plugins=("own",), thresholds=(hot,))
    for number, node in enumerate(list(scene.listed)[:8]):
        scene.run(str(number), [node, f"n{number + 2:03}"], job={"user": f"user{number}"}, user=f"user{number}")
    for node in ("n010", "n011", "n012"):
        scene.readings[node]["extra"] = {"celsius": 90.0}
    scene.play(120)

    found = check_shares(scene.history, scene.settings, all_rules(Settings(detect=scene.settings)))

    flagged = {rule: {node for each in found if each.rule == rule for node in each.nodes} for rule in ("hot", "own")}
    assert (len(flagged["hot"]), len(flagged["own"])) == (3, 9 if plugin is BigJob else 7)


@pytest.mark.full
def test_a_simulated_fleet_with_every_fault_gives_the_same_findings():
    simulated = SimulateSettings(nodes=60, seed=5, job_length=3600, fault_rate=12)
    fleet = Fleet(simulated, cluster=CLUSTER, start_ms=START, interval=10, poll_interval=30)
    history = [(each, at) for at, each in fleet.messages(2 * 3600) if not isinstance(each, FinishedRun)]

    assert len(set(rules(check_shares(history, DetectSettingsWithRules())))) >= 12


def test_a_replica_decodes_only_its_own_jobs_and_passes_over_other_nodes():
    scene = Scene(cluster=CLUSTER, nodes=12)
    for number, node in enumerate(scene.listed):
        for user in ("ana", "ben")[: 1 + number % 2]:
            scene.run(f"{user}{number}", [node], job={"user": user}, user=user)
    scene.play(10)
    share = Share(1, 2)
    share.owns = {"ben", "n001"}.__contains__
    engine = Engine(CLUSTER, scene.settings, share)
    snapshot, *samples = as_messages(scene.history)
    play(engine, [snapshot])

    kept = {each.node: each.jobs for each in map(engine.decode_sample, samples) if each}

    assert set(kept) == {"n001", "n002", "n004", "n006", "n008", "n010", "n012"}
    assert (type(kept["n002"][0]), kept["n002"][1].mem) == (OtherPart, 8 * GIB)
    samples[1].value = samples[1].value.replace(b'"procs":3', b'"procs":-3')
    with pytest.raises(UnreadableMessage, match="procs"):
        engine.decode_sample(samples[1])
