"""Jobs from `qstat -xml`, which has states and hosts, and from `qstat -xml -j`, which has times and use."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import tzinfo
from typing import NamedTuple
from xml.etree.ElementTree import Element

from nodetide_agent.poller.schedulers.common import values
from nodetide_agent.poller.schedulers.common.documents import child_texts, line_of, parse_xml_root
from nodetide_agent.poller.schedulers.common.records import (
    Fields,
    UnreadableState,
    convert_each,
    fold_tasks,
    merge_allocations,
    node_list,
    required,
)
from nodetide_agent.poller.schedulers.common.values import amount, count, epoch, seconds_between
from nodetide_agent.poller.schedulers.formats import BadRow
from nodetide_agent.poller.schedulers.gridengine.resources import Scopes, apply_requests
from nodetide_agent.poller.schedulers.losses import optional, reading_from
from nodetide_schemas.limits import MAX_DEPENDENCIES
from nodetide_schemas.scheduler import Allocation, Job

_ENVIRONMENT = re.compile(r"<JB_env_list>(?:[^<]++|<(?!/?JB_env_list>))*+</JB_env_list>")
_SCOPES = {"1": "YES", "2": "JOB", "3": "HOST"}
_STATE_LETTERS = re.compile("[dEehNPqRrSsTtwXxz]+")
_ARRAY_BIT = 0x80
_STARTED_BITS = 0x280  # running, or on its way to the host


class QstatRow(NamedTuple):
    """One `job_list` element. A parallel job has one in each queue instance that it uses."""

    element: Element
    fields: Fields
    instance: str


def new_job(number: str, task: str | None, state: str) -> Job:
    """Start a job with its canonical id: `12`, or `12.3` for an array's task."""
    if not (number.isascii() and number.isdigit()) or (task is not None and not task.isdigit()):
        raise ValueError(f"{number[:40]!r} with task {task and task[:40]!r} is not a job id")
    if task is None:
        return Job(id=number, state=state)
    return Job(id=f"{number}.{task}", array_id=number, array_task=int(task), state=state)


def state_of(letters: str) -> str:
    if "d" in letters:
        return "completing"
    if set(letters) & set("sST"):
        return "suspended"
    if "r" in letters:
        return "running"
    if "t" in letters:
        return "configuring"
    return "pending" if set(letters) & set("qw") else "unknown"


def _name(text: str | None) -> str | None:
    # Son of Grid Engine misspells this one escape.
    return text.replace("%lt;", "<") if text else None


def read_listing(root: Element, zone: tzinfo | None, scopes: Scopes) -> Iterator[Job | BadRow]:
    under = {job: queue.findtext("name", "") for queue in root.iter("Queue-List") for job in queue.findall("job_list")}
    rows: defaultdict[tuple[str | None, ...], list[QstatRow]] = defaultdict(list)
    for element in root.iter("job_list"):
        fields = child_texts(element)
        row = QstatRow(element, fields, under.get(element) or fields.get("queue_name", ""))
        rows[fields.get("JB_job_number"), fields.get("tasks")].append(row)
    entries = ((line_of(group[0].element), group) for group in rows.values())
    seen = set()
    for job in convert_each(entries, lambda group: _listed_job(group, zone, scopes)):
        if isinstance(job, Job):
            # An array whose waiting tasks are partly on hold has two rows. The second goes by its first task.
            if job.id in seen and job.display_id:
                job.id = re.split(r"[-,]", job.display_id)[0]
            seen.add(job.id)
        yield job


def _listed_job(rows: list[QstatRow], zone: tzinfo | None, scopes: Scopes) -> Job:
    element, fields, _ = rows[0]
    letters, number, tasks = fields.get("state", ""), required(fields, "JB_job_number"), fields.get("tasks") or None
    state = state_of(letters)
    reading_from(fields)
    if tasks and not tasks.isdigit():
        job = new_job(number, None, state)
        job.array_id, job.display_id = number, f"{number}.{tasks}"
        fold_tasks(job, optional("tasks", values.index_ranges, tasks))
    else:
        job = new_job(number, tasks, state)
    if not _STATE_LETTERS.fullmatch(letters):
        raise UnreadableState(job.id, letters)
    job.name = _name(fields.get("full_job_name") or fields.get("JB_name"))
    job.user = fields.get("JB_owner") or None
    job.account = fields.get("JB_project") or None
    job.priority = amount(fields.get("JAT_prio"))
    job.submit = values.moment(fields.get("JB_submission_time"), zone)
    job.cpus = job.cpus_req = values.total(count(row.fields.get("slots")) for row in rows)
    if state == "pending":
        job.held = "h" in letters
        job.reason = "error" if "E" in letters else "held" if job.held else None
        asked = ((queue.text or "").strip().partition("@")[0] for queue in element.findall("hard_req_queue"))
        job.queues = list(dict.fromkeys(filter(None, asked)))
        waited_for = [each.text for each in element.findall("predecessor_jobs") if each.text]
        job.depends_on = waited_for[:MAX_DEPENDENCIES] or None
    else:
        job.start = values.moment(fields.get("JAT_start_time"), zone)
        job.cpu_s = amount(fields.get("cpu_usage"))
        _place(job, [(row.instance, count(row.fields.get("slots"))) for row in rows])
    requests = {request.get("name", ""): request.text or "" for request in element.findall("hard_request")}
    environment = next(element.iter("granted_pe"), None)
    apply_requests(job, requests, scopes, None if environment is None else environment.get("name"))
    return job


def _place(job: Job, instances: list[tuple[str, int | None]]) -> None:
    """Set the queues and hosts from (`queue@host`, slots) pairs."""
    split = [(*instance.partition("@")[::2], slots) for instance, slots in instances]
    job.queues = list(dict.fromkeys(queue for queue, _, _ in split if queue))
    job.allocations = merge_allocations(Allocation(node=host, cpus=slots) for _, host, slots in split if host)
    job.nodes = len(job.allocations) or None
    job.node_list = node_list(job.allocations)


def parse_details(text: str) -> Element:
    """Parse `qstat -xml -j`, without the environments: they are most of it, and may not be valid XML."""
    text = _ENVIRONMENT.sub(lambda found: "\n" * found[0].count("\n"), text)
    return parse_xml_root(text, "detailed_job_info", "unknown_jobs")


def _holders(parent: Element, tag: str) -> list[Element]:
    """Find the elements that have a `tag` child. Each descendant of Grid Engine wraps its lists differently."""
    return [element for element in parent.iter() if element.find(tag) is not None]


def _pairs(parent: Element | None, name_tag: str, value_tag: str) -> dict[str, str]:
    if parent is None:
        return {}
    names, texts = parent.iter(name_tag), parent.iter(value_tag)
    return {name.text or "": text.text or "" for name, text in zip(names, texts, strict=False)}


def _add_use(job: Job, details: Element, task: Element | None) -> None:
    job.submit = epoch(details.findtext("JB_submission_time")) or job.submit
    job.account = details.findtext("JB_project") or job.account
    if job.state == "pending":
        job.not_before = epoch(details.findtext("JB_execution_time"))
    job.uid, job.gid = count(details.findtext("JB_uid")), count(details.findtext("JB_gid"))
    if task is not None:
        job.start = epoch(task.findtext("JAT_start_time")) or job.start
        usage = _pairs(task.find("JAT_scaled_usage_list"), "UA_name", "UA_value")
        job.cpu_s = amount(usage.get("cpu"))
        job.mem_peak = count(usage.get("maxrss")) or count(usage.get("maxvmem")) or None
    job.time_waited = seconds_between(job.submit, job.start)


def add_details(jobs: list[Job], root: Element) -> list[Job]:
    """Complete the listed jobs. One that has no details ended after it was listed, and is left out."""
    by_number = {element.findtext("JB_job_number"): element for element in _holders(root, "JB_job_number")}
    tasks = {
        (number, count(task.findtext("JAT_task_number"))): task
        for number, element in by_number.items()
        for task in _holders(element, "JAT_task_number")
    }
    reasons = {
        number.text: message.findtext("MES_message")
        for message in _holders(root, "MES_job_number_list")
        for number in message.iter("ULNG_value")
    }
    present = [job for job in jobs if (job.array_id or job.id) in by_number]
    for job in present:
        number = job.array_id or job.id
        waiting = job.state == "pending"
        _add_use(job, by_number[number], None if waiting else tasks.get((number, job.array_task or 1)))
        if waiting and not job.reason:
            job.reason = values.short_reason(reasons.get(number))
    return present


def read_details(root: Element) -> Iterator[Job | BadRow]:
    """Read `qstat -xml -j` by itself. It shows started tasks, and not which of an array's others still wait."""
    entries: list[tuple[int, tuple[Element, Element | None]]] = []
    for element in _holders(root, "JB_job_number"):
        tasks = _holders(element, "JAT_task_number")
        started = [task for task in tasks if (count(task.findtext("JAT_status")) or 0) & _STARTED_BITS]
        entries += [(line_of(element), (element, task)) for task in started]
        if not started:
            entries.append((line_of(element), (element, None)))
    return convert_each(entries, lambda entry: _detailed_job(*entry))


def _detailed_job(element: Element, task: Element | None) -> Job:
    fields = child_texts(element)
    is_array = fields.get("JB_is_array") == "true" or bool((count(fields.get("JB_type")) or 0) & _ARRAY_BIT)
    index = task.findtext("JAT_task_number") if is_array and task is not None else None
    job = new_job(required(fields, "JB_job_number"), index, "pending" if task is None else "running")
    if is_array and task is None:
        first, last, step = (element.findtext(f"JB_ja_structure//RN_{end}", "1") for end in ("min", "max", "step"))
        job.array_id = job.id
        fold_tasks(job, optional("JB_ja_structure", values.index_ranges, f"{first}-{last}:{step}"))
    job.name = _name(fields.get("JB_job_name"))
    job.user = fields.get("JB_owner") or None
    granted = _pairs(task, "JG_qname", "JG_slots")
    _place(job, [(instance, count(slots)) for instance, slots in granted.items()])
    asked = (name.text for name in element.iterfind("JB_hard_queue_list//QR_name"))
    job.queues = job.queues or [name.partition("@")[0] for name in asked if name and name[0] != "@"]
    job.cpus_req = count(element.findtext("JB_pe_range//RN_min", "1"))
    job.cpus = values.total(part.cpus for part in job.allocations) or job.cpus_req
    requests = element.find("JB_hard_resource_list")
    kinds = _pairs(requests, "CE_name", "CE_consumable")
    scopes = {name: _SCOPES[kind] for name, kind in kinds.items() if kind in _SCOPES}
    apply_requests(job, _pairs(requests, "CE_name", "CE_stringval"), scopes, element.findtext("JB_pe"))
    _add_use(job, element, task)
    return job
