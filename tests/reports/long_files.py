"""Accounting files of any length, in each format that is streamed. Run N holds 2 CPUs for two minutes."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

DATA = Path(__file__).parents[1] / "schedulers/data"
FIRST_START = 1_767_225_600  # 2026-01-01T00:00Z
CORE_HOURS = 2 * 120 / 3600
SACCT_HEADER = "JobID|User|JobName|State|Submit|Start|End|AllocTRES|NodeList|TotalCPU|MaxRSS\n"


def _runs(count):
    for number in range(1, count + 1):
        start = FIRST_START + number * 10
        yield number, f"user{number % 500}", start - 60, start, start + 120


def sacct(count):
    yield SACCT_HEADER
    for number, user, *times in _runs(count):
        rest = "COMPLETED|{}|{}|{}|cpu=2,mem=2G,node=1|cn1|01:45".format(*times)
        yield f"{number}|{user}|sweep|{rest}|\n{number}.batch||batch|{rest}|1G\n"


def _json_list(opening, records, closing):
    for index, record in enumerate(records):
        yield (",\n" if index else opening) + json.dumps(record, indent=0)
    yield closing


def sacct_json(count):
    held = [{"type": "cpu", "count": 2}, {"type": "mem", "count": 2048}]
    records = (
        {"job_id": number, "user": user, "name": '},{"job_id":', "nodes": "cn1", "state": {"current": ["COMPLETED"]}}
        | {"time": {"submission": submit, "start": start, "end": end}, "tres": {"allocated": held}}
        for number, user, submit, start, end in _runs(count)
    )
    return _json_list('{\n"jobs": [\n', records, '],\n"meta": {"slurm": {"cluster": "default"}}}\n')


def _copies(name, count, marks):
    """Repeat a sample record of job 12, with its id written as in `marks`."""
    text = (DATA / name).read_text().replace("{", "{{").replace("}", "}}").replace("ana", "{1}")
    for mark in marks:
        text = text.replace(mark, mark.replace("12", "{0}"))
    for place, moment in enumerate(("1798196400", "1798196460", "1798196580"), 2):
        text = text.replace(moment, f"{{{place}}}")
    return (text.format(*run) for run in _runs(count))


def pbs(count):
    return _copies("pbs/20261225", count, [";12.head"])


def lsf(count):
    return _copies("lsf/lsb.acct", count, [" 12 1500"])


def htcondor(count):
    return _copies("htcondor/history", count, ["ClusterId = 12"])


def htcondor_json(count):
    records = (
        {"ClusterId": number, "ProcId": 0, "JobStatus": 4, "Owner": user, "JobBatchName": '},{"', "RequestCpus": 2}
        | {"QDate": submit, "JobCurrentStartDate": start, "CompletionDate": end}
        for number, user, submit, start, end in _runs(count)
    )
    return _json_list("[\n", records, "\n]\n")


def gridengine(count):
    for number, user, submit, start, end in _runs(count):
        yield (
            f"all.q:cn1:g:{user}:job:{number}:sge:0:{submit}:{start}:{end}:0:0:120:1.0:1.0:4528.0{':0' * 14}"
            ":NONE:defaultdepartment:smp:2:0:105.0:0.0:0.0:NONE:0.000000:NONE:1024.000000:0:0\n"
        )


def qacct(count):
    for number, user, submit, start, end in _runs(count):
        yield (
            f"{'=' * 62}\nqname all.q\nowner {user}\njobnumber {number}\nqsub_time {submit}\nstart_time {start}\n"
            f"end_time {end}\nslots 2\nfailed 0\nexit_status 0\n"
        )


FORMATS: dict[str, Callable[[int], Iterator[str]]] = {
    each.__name__: each for each in (sacct, sacct_json, pbs, lsf, gridengine, qacct, htcondor, htcondor_json)
}  # fmt: skip
