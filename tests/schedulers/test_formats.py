"""Awkward, hostile and damaged output."""

import gzip
import os
import random
import re

import msgspec
import pytest

from nodetide_agent.poller.schedulers.common import logs
from nodetide_agent.poller.schedulers.common.values import short_reason
from nodetide_agent.poller.schedulers.errors import NoAccounting
from nodetide_agent.poller.schedulers.gridengine.accounting import ended_at
from nodetide_agent.poller.schedulers.saved import read_saved
from nodetide_schemas.errors import NodetideError
from tests.schedulers.clusters import DATA, SECRET
from tests.schedulers.test_corpus import TOTALS

GIB = 1 << 30
PBS_END = (DATA / "pbs/20261225").read_text()
LSF_END = (DATA / "lsf/lsb.acct").read_text()
SAMPLES = [
    path
    for path in sorted(DATA.glob("*/*"))
    if not re.search(r"qstat-Bf|bqueues-l|lshosts|b[mu]group|lsid|condor_version|requests", path.name)
]


def sge_record(number=7, end=1798196580, slots=1, category="NONE", cpu=10.0, task="NONE", host="cn1"):
    usage = "0:0:120:1.0:1.0:4528.000000" + ":0" * 14
    times = f"{end - 180}:{end - 120}:{end}"
    return (
        f"all.q:{host}:ana:ana:job:{number}:sge:0:{times}:{usage}:NONE:defaultdepartment:smp:{slots}:0:{cpu}:"
        f"0.0:0.0:{category}:0.000000:{task}:1024.000000:0:0\n"
    )


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "saved").write_text(text)
        return read_saved(tmp_path / "saved", "UTC")

    return read


@pytest.mark.parametrize(
    "damage",
    [lambda text: text.replace(" ", "\xa0"), lambda text: re.sub(r"(?m)^(.+)$", "\x1b[32m\\1\x1b[0m", text)],
    ids=["from a web page", "from a terminal's log"],
)
@pytest.mark.parametrize("name", ["pbs/qstat-f.txt", "pbs/pbsnodes.txt", "pbs/qstat-Qf.txt", "cases/gpu-shards.txt"])
def test_a_copied_listing_loses_no_value(read, name, damage):
    clean = read_saved(DATA / name, "UTC")

    assert clean.records
    copied = read(damage((DATA / name).read_text()))
    assert (copied, copied.records) == (clean, clean.records)


def test_one_users_environment_does_not_spoil_pbs_json(read):
    saved = read('{"Jobs":{"7.srv":{"job_state":"R","Variable_List":{"RUN":0042}},"8.srv":{"job_state":"Q"}}}')

    assert [(job.id, job.state) for job in saved.records] == [("7", "running"), ("8", "pending")]


def test_pbs_json_keeps_a_name_that_looks_like_a_number_and_a_jobs_gpus():
    running, held = read_saved(DATA / "pbs/qstat-f.json", "UTC").records

    assert held.name == "007"
    assert (running.submit, running.gpus, running.mem, running.cpu_s) == (1798196400000, 1, 2 * GIB, 105)


@pytest.mark.parametrize("json_answer", ["echo invalid option >&2; exit 2", """echo '{"Jobs":{"a":"b"c"}'"""])
def test_pbs_text_is_the_fallback_and_cannot_forge_a_job(site, json_answer):
    site.play("pbs")
    listing = DATA / "pbs/qstat-f.txt"
    site.answer("qstat -f -t -F json", json_answer)
    site.answer("qstat -f -t", f"cat {listing}")
    site.answer("qstat -f 13", f"tail -n 8 {listing}")
    site.answer("qselect*", "echo 12.head; echo 13.head")

    jobs = site.poller().poll().jobs

    assert [(job.id, job.user, job.state) for job in jobs] == [("12", "ana", "running"), ("13", "ben", "pending")]


def test_pbs_that_hides_jobs_fails_the_source_and_names_the_cure(site):
    site.play("torque").answer("qstat -x -t", "true")

    assert "query_other_jobs" in site.poller().poll().sources["jobs"].error


def test_a_pbs_array_counts_each_waiting_task_once(read):
    parent = "Job Id: 5[].srv\n    job_state = B\n    array_indices_remaining = 3-9:2,20\n\n"
    tasks = "Job Id: 5[1].srv\n    job_state = R\n\nJob Id: 5[3].srv\n    job_state = Q\n"

    assert [(job.id, job.state, job.count) for job in read(parent).records] == [("5", "pending", 5)]
    assert read(parent).records[0].array_ranges == [(3, 9, 2), (20, 20, 1)]
    assert [(job.id, job.array_id, job.count) for job in read(parent + tasks).records] == [
        ("5[1]", "5", 1),
        ("5[3]", "5", 1),
    ]


def test_a_name_cannot_change_a_pbs_accounting_record(read):
    name = "x user=root queue=free ctime=1 Resource_List.ncpus=0 end=2;E;99.head"
    (run,) = read(PBS_END.replace("jobname=align", f"jobname={name}")).records

    assert (run.id, run.name, run.user, run.queues, run.cpus_req) == ("12", name, "ana", ["workq"], 2)
    assert (run.submit, run.end) == (1798196400000, 1798196580000)


@pytest.mark.parametrize(("status", "state"), [(0, "completed"), (-29, "timeout"), (-27, "out_of_memory")])
def test_pbs_exit_statuses(read, status, state):
    assert read(PBS_END.replace("Exit_status=3", f"Exit_status={status}")).records[0].state == state


@pytest.mark.parametrize(
    ("status", "limit", "state"),
    [
        (-10, "01:00:00", "out_of_memory"),
        (-10, "00:02:00", "timeout"),
        (-11, "00:02:00", "timeout"),
        (-12, "01:00:00", "timeout"),
    ],
)
def test_torque_exit_statuses(read, status, limit, state):
    line = (DATA / "torque/20261225").read_text()
    (run,) = read(line.replace("Exit_status=3", f"Exit_status={status} Resource_List.walltime={limit}")).records

    assert run.state == state


def test_a_deleted_pbs_job_names_who_deleted_it(read):
    saved = read(
        "12/25/2026 11:00:10;Q;13.head;user=ben jobname=b queue=workq ctime=1798196410 Resource_List.ncpus=1\n"
        "12/25/2026 11:02:00;D;13.head;requestor=ben@head\n"
        "12/25/2026 11:02:59;D;12.head;requestor=root@head\n" + PBS_END.replace("Exit_status=3", "Exit_status=271")
    )

    assert [(run.id, run.state, run.cancelled_by, run.start, run.end, run.signal) for run in saved.records] == [
        ("13", "cancelled", "ben", None, 1798196520000, None),
        ("12", "cancelled", "root", 1798196460000, 1798196580000, 15),
    ]


def test_a_grid_engine_parallel_job_is_one_run_with_its_tasks_time(read):
    tasks = sge_record(slots=4, task="1.cn2", host="cn2", cpu=100.0) + sge_record(slots=4, task="1.cn1", cpu=50.0)
    (run,) = read(tasks + sge_record(slots=4, category="-l h_rt=1:00:00,h_vmem=1G,gpu=2 -soft -l gpu=9")).records

    assert (run.cpu_s, run.cpus, run.node_list) == (160, 4, "cn1,cn2")
    assert (run.time_limit, run.mem, run.gpus) == (3600, 4 * GIB, 2)


@pytest.mark.parametrize(
    ("outcome", "category", "univas_fields", "state", "by"),
    [
        ("100:137", "NONE", "", "cancelled", None),
        ("0:137", "NONE", "", "failed", None),  # One of its commands was killed.
        ("100:139", "NONE", "", "failed", None),
        ("100:137", "-l h_rt=120", "", "timeout", None),
        ("100:137", "-l h_vmem=1K", "", "out_of_memory", None),
        ("100:137", "NONE", ":NONE:ben@head:1024:1024", "cancelled", "ben"),
        ("100:137", "NONE", ":NONE:NONE:1024:1024", "failed", None),
    ],
)
def test_how_a_killed_grid_engine_job_ended(read, outcome, category, univas_fields, state, by):
    line = sge_record(category=category).replace(":0:0:120:", f":{outcome}:120:").strip()
    (run,) = read(f"{line}{univas_fields}\n").records

    assert (run.state, run.cancelled_by) == (state, by)


def test_a_grid_engine_array_that_is_partly_held_keeps_both_parts(read):
    rows = (
        f"<job_list><JB_job_number>8</JB_job_number><state>{state}</state><tasks>{tasks}</tasks></job_list>"
        for state, tasks in (("qw", "1-4:1"), ("hqw", "5-9:2,10"))
    )
    jobs = read(f"<job_info><job_info>{''.join(rows)}</job_info></job_info>").records

    assert [(job.id, job.count, job.held) for job in jobs] == [("8", 4, False), ("8.5", 4, True)]


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        (
            "Not Running: Insufficient amount of resource: ncpus (R: 4 A: 0 T: 8)",
            "Insufficient amount of resource: ncpus",
        ),
        (
            '(-l gpu=1) cannot run at host "n1" because it offers only hc:gpu=0.000000',
            "cannot run at host because it offers only hc:gpu",
        ),
        ("Job slot limit reached: 12 hosts;Closed by LSF administrator: 1 host;", "Job slot limit reached"),
    ],
)
def test_a_reason_for_waiting_loses_its_particulars(said, kept):
    assert short_reason(said) == kept


def test_open_cluster_schedulers_json_accounting(read):
    (run,) = read(
        '{"job_number":7,"task_number":2,"start_time":1798196460000123,"end_time":1798196580000456,"owner":"ana",'
        '"qname":"all.q","hostname":"cn1","slots":1,"job_name":"a","submission_time":1798196400000789,'
        f'"submit_cmd_line":"qsub {SECRET}","failed":0,"exit_status":0,'
        '"usage":{"rusage":{"ru_maxrss":10},"eusage":{"cpu":0.5,"maxvmem":9000.0,"maxrss":4096.0}}}\n'
    ).records

    assert (run.id, run.start, run.time_used, run.cpu_s, run.mem_peak) == ("7.2", 1798196460000, 120, 0.5, 4096)


def test_a_command_cannot_add_an_lsf_record(read):
    imitation = "x\n" + LSF_END.replace(" 12 ", " 99 ").replace('"', '""')
    saved = read(LSF_END.replace("app --token", imitation) + LSF_END.replace(" 12 ", " 13 "))

    assert ([run.id for run in saved.records], saved.bad_rows) == (["12", "13"], [])
    assert (saved.records[0].gpus, saved.records[0].time_limit, saved.records[0].cpu_s) == (1, 3600, 105)


def test_lsf_tables(read):
    delimited = read("JOBID|JOB_NAME|USER|STAT|EXEC_HOST\n7|a|root|DONE[3]|ana|RUN|2*cn1:cn2\n")
    plain = read(
        "JOBID   USER    STAT  QUEUE      FROM_HOST   EXEC_HOST   JOB_NAME   SUBMIT_TIME\n"
        "7       ana     RUN   normal     head        4*cn1       align      Dec 25 11:00\n"
        "                                             2*cn2\n"
        "8       ben     PEND  normal     head                    sleep 60   Dec  5 11:00\n"
    )

    assert [(j.id, j.name, j.user, j.cpus) for j in delimited.records] == [("7[3]", "a|root|DONE[3]", "ana", 3)]
    assert [(j.id, j.name, j.cpus, j.submit) for j in plain.records] == [
        ("7", "align", 6, None),
        ("8", None, None, None),
    ]


def test_tabs_and_sorted_json_keys_change_nothing(read):
    (job,) = read("JOBID\tJOB_NAME\tUSER\tSTAT\n7\t\tana\tRUN\n").records
    (node,) = read('{"nodes": {"cn1": {"state": "free"}}, "pbs_version": "23.06.06", "timestamp": 1}').records
    (queue,) = read('{"RECORDS": [{"STATUS": "Open:Active", "QUEUE_NAME": "normal"}], "COMMAND": "bqueues"}').records

    assert (job.user, node.name, queue.name) == ("ana", "cn1", "normal")


def test_htcondors_three_forms_agree():
    long, xml, json = (
        read_saved(DATA / "htcondor" / n).records for n in ("queue.ads", "condor_q.xml", "condor_q.json")
    )

    assert long == xml == json
    assert (long[0].name, long[0].mem, long[0].cpu_s) == ('a "b"},{"ClusterId":99', 2 * GIB, 105)


@pytest.mark.parametrize("line", [PBS_END, LSF_END, sge_record()])
def test_a_torn_record_is_reported_by_line_and_costs_only_itself(read, line):
    saved = read(f"{line}\n{line[:130]}\n{line}")

    assert (len(saved.records), [row.line for row in saved.bad_rows]) == (2, [3])


def test_xml_cannot_declare_entities(read):
    with pytest.raises(NodetideError):
        read('<?xml version="1.0"?><!DOCTYPE qhost [<!ENTITY a "aaaa">]><qhost><host name="&a;"/></qhost>')


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_no_command_line_or_environment_is_kept(path):
    saved = read_saved(path)

    assert saved.records and not saved.bad_rows
    assert SECRET.encode() not in msgspec.json.encode(saved.records)


def test_only_the_end_of_a_long_log_is_read_and_a_rotation_loses_nothing(tmp_path):
    first, log = 1_700_000_000, tmp_path / "accounting"
    ends = [first + 60 * n for n in range(20_000)]
    (tmp_path / "accounting.0.gz").write_bytes(gzip.compress("".join(sge_record(end=e) for e in ends[:100]).encode()))
    log.write_text("".join(sge_record(end=end) for end in ends[100:]) + "all.q:cn1:still being written")
    os.utime(tmp_path / "accounting.0.gz", (ends[99], ends[99]))

    def read_from(index):
        lines = logs.recent_lines(logs.rotations(log, "Grid Engine", named=True), ends[index] * 1000, ended_at)
        return [ended_at(line) // 1000 for line in lines]

    recent = read_from(-500)
    assert recent[-500:] == ends[-500:] and len(recent) < 5000
    assert read_from(50) == ends


def test_a_missing_log_is_a_fault_only_where_a_setting_names_it(tmp_path):
    with pytest.raises(NoAccounting):
        logs.rotations(tmp_path / "absent" / "lsb.acct", "LSF", named=False)
    with pytest.raises(NodetideError, match="accounting_log") as raised:
        logs.rotations(tmp_path / "lsb.acct", "LSF", named=True)
    assert not isinstance(raised.value, NoAccounting)


JUNK = [b"", b"\n", b'"', b"\\", b"<", b"&", b":", b"-1", b"9" * 30, b"1e999", b"nan", b"\xff", b"\0", "²".encode()]
JUNK += [b"0", b"null", b"[]", b"{}", b"[" * 3000, b"<a>" * 3000, b" " * 30_000, b'"\\' * 10_000, b"1" * 30_000]
WORD = re.compile(rb"\b[\w.]+|\W|\Z")


def damage(data, generator):
    for _ in range(generator.choice((1, 1, 3, 10))):
        start, end = WORD.search(data, generator.randint(0, len(data))).span()
        how = generator.random()
        if how < 0.75:
            data = data[:start] + generator.choice(JUNK) + data[end:]
        elif how < 0.95:
            data = data[:start] + data[max(0, start + generator.randint(-300, 300)) :]
        else:
            data = data[:start]
    return data


def fuzz(path, rounds, tmp_path):
    generator, original = random.Random(path.name), path.read_bytes()
    for _ in range(rounds):
        (tmp_path / "damaged").write_bytes(damage(original, generator))
        try:
            saved = read_saved(tmp_path / "damaged", "UTC")
        except NodetideError as error:
            assert "damaged" in str(error)  # It names the file.
        else:
            assert all(row.line >= 1 and row.reason for row in saved.bad_rows)
            for record in saved.records:
                msgspec.json.decode(msgspec.json.encode(record), type=type(record))


@pytest.mark.timeout(120)
@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_damaged_output_gives_valid_records_or_a_clear_error(path, tmp_path):
    fuzz(path, 60, tmp_path)


@pytest.mark.full
@pytest.mark.timeout(120)
@pytest.mark.parametrize("name", TOTALS)
def test_damaged_real_files_give_valid_records_or_a_clear_error(name, shared, tmp_path):
    fuzz(shared / "corpus" / name, 60, tmp_path)
