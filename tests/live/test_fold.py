import itertools
import json

import pytest
from msgspec.structs import replace

from nodetide_consumers.live.findings import RecentFindings
from nodetide_consumers.live.fold import ClusterState
from nodetide_consumers.model.gist import CheckedWithLooks
from nodetide_schemas.codec import MessageDecoder, encode
from nodetide_schemas.sample import Delivery
from nodetide_schemas.scheduler import Job, Node, SourceStatus
from nodetide_schemas.snapshot_parts import split_snapshot
from tests.live.examples import SNAPSHOT, T0, finding, folded, part, sample, snapshot

HOUR = 3_600_000


def node(state, now=T0, name="n1"):
    return state.view(now).node_states[name]


def test_a_sample_is_current_for_three_of_its_own_intervals():
    state = folded([sample(interval=60, cpu_busy=0.5, jobs=[part("1")])])

    assert node(state, T0 + 180_000).cpu_busy == 0.5
    assert not node(state, T0 + 180_001).up
    assert node(state, T0 + 180_001).cpu_busy is None
    assert state.view(T0 + 180_001).groups["user"] == {}


def test_a_backlog_never_passes_for_the_present():
    state = folded([sample(age=3600, cpu_busy=0.5)])

    assert not node(state).up
    assert node(state).sampled == T0 - HOUR


def test_a_backlog_that_follows_a_fresh_sample_only_updates_the_spool():
    state = folded([sample(seq=9, cpu_busy=0.9, delivery=Delivery(backlog=2))])

    assert state.add_sample(sample(seq=8, age=10, cpu_busy=0.1, delivery=Delivery(backlog=1)), T0) is None
    assert state.add_sample(sample(seq=50, epoch="e0", age=20, delivery=Delivery(dropped=4)), T0) is None

    assert node(state).cpu_busy == 0.9
    assert state.view(T0).readings["n1"].delivery == Delivery(dropped=4)


def test_a_sample_from_before_a_reboot_is_never_current():
    state = folded([sample(prior_boot=True, seq=99, ts=T0 + HOUR)])
    assert not node(state).up

    state.add_sample(sample(epoch="e2", age=5, cpu_busy=0.2), T0)
    state.add_sample(sample(prior_boot=True, seq=100, cpu_busy=0.7), T0 + 1)
    assert node(state).cpu_busy == 0.2


@pytest.mark.parametrize("hours", [-5, 5])
def test_a_node_whose_clock_steps_by_hours_stays_live(hours):
    state = folded([sample(seq=0)])
    state.add_sample(sample(seq=1, ts=T0 + 40_000 + hours * HOUR, cpu_busy=0.3), T0 + 40_000)

    now = node(state, T0 + 41_000)
    assert (now.up, now.cpu_busy, now.clock_skew) == (True, 0.3, hours * 3600)
    assert not node(state, T0 + 71_000).up


def test_the_order_of_arrival_does_not_matter():
    lives = [sample(epoch="a", seq=7, age=25), sample(epoch="a", seq=8, age=15), sample(epoch="b", seq=0, age=5)]
    for order in itertools.permutations([*lives, lives[0]]):
        assert folded(order).view(T0).readings["n1"].sample == lives[2]


def test_nodes_past_the_limit_are_counted_until_others_are_forgotten():
    state = ClusterState(max_nodes=2)
    for name in ("a", "b", "c", "d"):
        state.add_sample(sample(name), T0)
    state.add_sample(sample("a", seq=1), T0 + 24 * HOUR)
    assert (list(state.view(T0).nodes), state.samples_refused) == (["a", "b"], 2)

    state.forget(T0 + 25 * HOUR)
    state.add_sample(sample("c"), T0 + 25 * HOUR)
    assert list(state.view(T0).nodes) == ["a", "c"]


def test_state_recovers_when_the_brokers_clock_has_stepped_back():
    state = folded([sample()], SNAPSHOT, at=T0 + HOUR)
    state.forget_future(T0)

    assert state.add_sample(sample(epoch="e2"), T0)
    assert state.add_snapshot(SNAPSHOT, T0)


def test_a_view_is_not_changed_by_later_folding():
    state = folded([sample(cpu_busy=0.1)])
    view = state.view(T0)
    state.add_sample(sample(seq=1, cpu_busy=0.2), T0)

    assert view.node_states["n1"].cpu_busy == 0.1


def test_two_pollers_never_double_a_count_and_the_newest_whole_snapshot_wins():
    def parts(poller, jobs, age):
        pending = [Job(id=str(number), state="pending") for number in range(jobs)]
        return split_snapshot(snapshot(jobs=pending), "hpc", poller, 0, age)

    state = ClusterState()
    for newer, older in zip(parts("a", 2500, age=1), parts("b", 2400, age=9), strict=True):
        state.add_part(newer, T0)
        state.add_part(older, T0)
    state.add_part(parts("c", 3000, age=0)[0], T0)

    assert state.view(T0).groups["cluster"][""].jobs_pending == 2500


def test_a_restarted_poller_that_cannot_read_jobs_does_not_empty_the_cluster():
    state = folded(polled=SNAPSHOT)
    failed = {"jobs": SourceStatus(error="slurmctld is down")}
    state.add_snapshot(snapshot(ts=T0 + HOUR, sources=failed, nodes=[Node(name="x", available=True)]), T0 + 60_000)

    view = state.view(T0 + 70_000)
    health = view.schedule.health(view.now).sources
    assert view.groups["cluster"][""].jobs_running == 2
    assert list(view.nodes) == ["x"]
    assert (health["jobs"].age, health["jobs"].error, health["nodes"].age) == (70, "slurmctld is down", 10)


def test_jobs_that_were_never_read_are_unknown_and_not_zero():
    state = folded(polled=snapshot(sources={"jobs": SourceStatus(error="denied")}))

    assert state.view(T0).groups["cluster"][""].jobs_pending is None


def test_a_resolved_finding_is_not_opened_again_by_a_replay():
    board, opened = RecentFindings(), finding("job_idle", "1")
    for each in (opened, replace(opened, resolved=T0), opened):
        board.add(each)
    assert (board.open(), len(board.all())) == ([], 1)

    board.forget(T0 + 25 * HOUR)
    assert board.all() == []


@pytest.mark.parametrize("hosts", [["n1"], ["n1", "n1.example.org"], ["n1.a", "n1.b"], ["login1"]])
@pytest.mark.parametrize("now", [T0, T0 + HOUR])
def test_one_node_is_found_as_the_whole_cluster_has_it(hosts, now):
    state = folded([sample(host) for host in hosts], SNAPSHOT)

    for name, expected in state.view(now).nodes.items():
        assert state.view(now).find_node(name) == expected
    assert state.view(now).find_node("unheard-of") is None


def encoded_state(samples):
    state = folded(polled=SNAPSHOT)
    for each in samples:
        state.add_sample(each, T0, encode(each))
    return state


def test_samples_that_are_kept_encoded_give_the_same_view():
    samples = [
        sample("n1", seq=1, cpu_busy=0.5, jobs=[part("1")]),
        sample("n1", seq=0, age=10, cpu_busy=0.9, delivery=Delivery(dropped=4)),
        sample("n2", prior_boot=True),
    ]
    plain, encoded = folded(samples, SNAPSHOT).view(T0), encoded_state(samples).view(T0)

    assert encoded.node_states["n1"].cpu_busy == 0.5
    assert (encoded.node_states, encoded.job_states) == (plain.node_states, plain.job_states)
    assert encoded.find_node("n1").sample == samples[0]


@pytest.mark.parametrize("name", ["n1", "n1.example.org", "n3", "unheard-of"])
def test_finding_one_node_decodes_no_other(name):
    view = encoded_state([sample("n1.example.org"), sample("n2")]).view(T0)
    view.readings["n2"].content = b"decoding this raises"

    found = view.find_node(name)

    assert (found and found.name) == {"n3": "n3", "unheard-of": None}.get(name, "n1")


@pytest.mark.parametrize("order", [1, -1])
def test_a_job_that_holds_one_node_is_summed_over_all_that_report_it(order):
    """Its last run may linger on another node."""
    samples = [sample(node, jobs=[part("202", cpus_used=used)]) for node, used in (("g1", 2), ("n1", 3), ("n2", 4))]
    view = encoded_state(samples[::order]).view(T0)

    assert (view.job_states["202"].cpus_used, view.job_states["202"].nodes_reporting) == (9, 3)
    assert view.groups["user"]["bernhard"].cpus_used == 9
    assert [each.node for each in view.parts_of(view.find_job("202"))] == ["g1", "n1", "n2"]


def test_a_bad_detail_of_a_job_costs_only_details():
    good = sample("n1", cpu_busy=0.5, jobs=[part("101", cpus_used=6, mem_kernel_peak=7)])
    message = encode(good).replace(b'"mem_kernel_peak":7', b'"mem_kernel_peak":-7,"inside":{"seconds":"soon"}')
    state = folded([], SNAPSHOT)
    state.add_sample(MessageDecoder(CheckedWithLooks).decode(message), T0, message)
    view = state.view(T0)

    (shown,) = view.parts_on(view.find_node("n1"))
    assert (view.job_states["101"].cpus_used, view.find_node("n1").sample.cpu_busy) == (6, 0.5)
    assert (json.loads(encode(shown))["measured"]["cpus_used"], shown.measured.mem_kernel_peak) == (6, None)
    assert shown.inside is None


def test_one_sample_with_a_wild_number_does_not_hide_the_later_ones():
    state = ClusterState()
    state.add_sample(sample("n1", 2**40), T0)
    for step in range(1, 10):
        state.add_sample(sample("n1", step), T0 + step * 10_000)

    assert state.view(T0 + 95_000).node_states["n1"].up
