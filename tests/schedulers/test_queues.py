"""Queues' limits, users and preemption, and the nodes behind them. Grid Engine's are in its live tests."""

import pytest

from nodetide_agent.poller.schedulers.lsf.policy import apply_policy, read_policies
from nodetide_schemas.scheduler import Queue
from tests.schedulers.clusters import DATA

GIB = 1 << 30
LSF_QUEUES = (DATA / "lsf/bqueues-l.txt").read_text()


def printing(text):
    return f"printf '%s\\n' '{text}'"


def pbs_queue(name, *attributes):
    lines = ("queue_type = Execution", "enabled = True", "started = True", *attributes)
    return f"Queue: {name}\n" + "".join(f"    {line}\n" for line in lines)


def test_pbs_nodes_and_queue_limits(site):
    snapshot = site.play("pbs").poller().poll()
    (good, bad), (queue,) = snapshot.nodes, snapshot.queues

    assert (good.state, good.gpus, good.gpus_alloc, good.mem_alloc) == ("mixed", 4, 1, 2 * GIB)
    assert (bad.available, bad.state, bad.flags, bad.reason) == (False, "down", ["drain", "not_responding"], "bad disk")
    assert (queue.default, queue.time_limit, queue.max_running, queue.max_user_running) == (True, 86_400, 50, 5)
    assert (queue.allowed_users, queue.min_time_limit, queue.preemption) == (["ana", "ben"], 60, None)


def test_a_pbs_queue_has_the_servers_limits_unless_it_sets_its_own(site):
    limits = "    resources_max.walltime = 48:00:00\n    resources_default.walltime = 00:10:00"
    site.play("pbs").answer("qstat -B -f", printing(f"Server: head\n    pbs_version = 23.06.06\n{limits}"))
    everyone = pbs_queue("long", "acl_user_enable = True", "acl_users = *@head")
    site.answer("qstat -Q -f", printing(pbs_queue("short", "resources_max.walltime = 01:00:00") + everyone))

    queues = site.poller().poll().queues

    assert [(q.time_limit, q.default_time_limit, q.allowed_users) for q in queues] == [
        (3600, 600, None),
        (48 * 3600, 600, None),
    ]


@pytest.mark.parametrize(
    ("priority", "order", "expected"),
    [
        (150, '"express_queue, normal_jobs"', [True, False]),
        (149, '"express_queue, normal_jobs"', [False, False]),
        (149, '"express_queue, normal_jobs, fairshare"', [None, None]),
    ],
)
def test_a_pbs_express_queue_preempts_the_others(site, priority, order, expected):
    site.play("pbs").answer("qstat -Q -f", printing(pbs_queue("workq") + pbs_queue("fast", f"Priority = {priority}")))
    scheduler = f"Sched default\n    preempt_queue_prio = 150\n    preempt_prio = {order}"
    site.answer("qmgr -c list sched", printing(scheduler))

    assert [queue.preemption for queue in site.poller().poll().queues] == expected


def test_a_pbs_host_with_a_vnode_for_each_socket_is_one_node(site):
    def vnode(name, cpus, held):
        resources = f"available.ncpus = {cpus}", f"available.mem = {cpus}gb", f"assigned.ncpus = {held}"
        lines = ("Mom = cn1", "state = free", "resources_available.host = cn1", *(f"resources_{r}" for r in resources))
        return f"{name}\n" + "".join(f"     {line}\n" for line in lines) + "\n"

    vnodes = vnode("cn1", 0, 0) + vnode("cn1[0]", 4, 2) + vnode("cn1[1]", 4, 0)
    site.play("pbs").answer("pbsnodes -av", printing(vnodes))

    snapshot = site.poller().poll()

    (node,), (held,) = snapshot.nodes, snapshot.jobs[0].allocations
    assert (node.name, node.hostname, node.cpus, node.cpus_alloc, node.mem) == (held.node, None, 8, held.cpus, 8 * GIB)
    assert (node.state, node.available, node.queues) == ("mixed", True, ["workq"])


def test_lsf_queues_have_their_limits_users_and_hosts(site):
    snapshot = site.play("lsf").poller().poll()
    urgent, normal = snapshot.queues

    assert (urgent.time_limit, urgent.cpu_time_limit, urgent.default_time_limit) == (1800, 4 * 3600, None)
    assert (normal.time_limit, normal.cpu_time_limit, normal.default_time_limit) == (86_400, None, 3600)
    assert [(q.default, q.preemption, q.allowed_users) for q in snapshot.queues] == [
        (False, False, ["ana", "cal"]),
        (True, True, None),
    ]
    assert [(n.name, n.queues, n.available, n.mem, n.arch) for n in snapshot.nodes] == [
        ("cn1", ["normal"], True, 16 * GIB, "x86_64"),
        ("cn2", ["urgent"], False, None, "x86_64"),
    ]


@pytest.mark.parametrize(
    ("old", "new", "preempted"),
    [("[normal+1]", "", True), ("[normal+1]", "[idle]", False), (" 60    0", " 30    0", False)],
)
def test_an_lsf_queue_preempts_those_below_it_that_it_names_or_else_all(old, new, preempted):
    queue = Queue(name="normal", available=True)

    apply_policy(queue, read_policies(LSF_QUEUES.replace(old, new)), {})

    assert queue.preemption is preempted


def test_lsf_users_are_unknown_where_a_groups_members_are(site):
    site.play("lsf").answer("bugroup -r -w", "echo No user group defined >&2; exit 255")

    assert [queue.allowed_users for queue in site.poller().poll().queues] == [None, None]
