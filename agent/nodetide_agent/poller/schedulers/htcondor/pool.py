"""Slot ads as nodes, and saved ads of any kind as what they describe."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from nodetide_agent.poller.schedulers.common import values
from nodetide_agent.poller.schedulers.common.records import Fields, UnreadableState, convert_each, required
from nodetide_agent.poller.schedulers.common.values import amount, count, times
from nodetide_agent.poller.schedulers.formats import BadRow
from nodetide_agent.poller.schedulers.htcondor.ads import Ad, Ads
from nodetide_agent.poller.schedulers.htcondor.jobs import QUEUE, read_jobs
from nodetide_schemas.scheduler import Job, Node

SLOT_ATTRIBUTES = (
    "MyType,Name,Machine,SlotType,State,Activity,Offline,Cpus,Memory,GPUs,TotalCpus,TotalMemory,TotalGPUs,"
    "DetectedCpus,TotalLoadAvg,OpSys,Arch,UtsnameSysname,UtsnameRelease,UtsnameMachine,CondorVersion,DrainReason"
)

_MIB = 1 << 20
_IN_USE = {"Claimed", "Preempting", "Matched"}


def read_ads(ads: Iterable[Ad]) -> Iterator[Job | Node | BadRow]:
    """Convert job and slot ads. Those of other daemons, which `condor_status -any` shows, are passed over."""
    slots: Ads = []

    def job_ads() -> Iterator[Ad]:
        for line, ad in ads:
            if _is_slot(ad):
                slots.append((line, ad))
            elif ad.get("mytype", "Job") == "Job":
                yield line, ad

    yield from read_jobs(job_ads())
    yield from read_nodes(slots)


def _is_slot(ad: Fields) -> bool:
    return ad.get("mytype", "Machine" if "machine" in ad and "jobstatus" not in ad else "") in ("Machine", "Slot")


def read_nodes(ads: Ads) -> Iterator[Node | BadRow]:
    machines: defaultdict[str, dict[str, tuple[int, Fields]]] = defaultdict(dict)
    for line, ad in ads:
        # A slot can be listed twice, as when two collectors are asked.
        machines[ad.get("machine", "")][ad.get("name", str(line))] = (line, ad)
    entries = (
        (min(line for line, _ in slots.values()), [ad for _, ad in slots.values()]) for slots in machines.values()
    )
    return convert_each(entries, _node)


def _node(slots: list[Fields]) -> Node:
    """Add up a machine's slots. A partitionable slot shows what is left of it, and its dynamic slots show the rest."""
    first = slots[0]
    name = required(first, "machine")
    if not all(slot.get("state") for slot in slots):
        raise UnreadableState(name, None)
    busy = [slot for slot in slots if slot.get("state") in _IN_USE and slot.get("slottype") != "Partitionable"]

    def held(resource: str) -> int:
        return sum(count(slot.get(resource)) or 0 for slot in busy)

    def configured(resource: str) -> int | None:
        # Several daemons may share a machine, each with its own total.
        in_slots = values.total(count(slot.get(resource)) for slot in slots)
        return max(filter(None, (in_slots, count(first.get(f"total{resource}")))), default=in_slots)

    states = sorted({slot["state"] for slot in slots})
    offline = all(slot.get("offline") == "true" for slot in slots)
    closed = "Drained" in states or states == ["Owner"]
    cpus, gpus = configured("cpus"), configured("gpus")
    system = first.get("utsnamesysname") or first.get("opsys", "").capitalize()
    return Node(
        name=name,
        available=not offline and not closed,
        state=values.node_state(cpus, held("cpus")),
        flags=["powered_down"] if offline else ["drain"] if closed else [],
        native_state=",".join(states),
        reason=first.get("drainreason") or None,
        queues=[QUEUE],
        cpus=cpus,
        cpus_alloc=held("cpus"),
        logical_cpus=count(first.get("detectedcpus")),
        mem=times(configured("memory"), _MIB),
        mem_alloc=held("memory") * _MIB,
        load=amount(first.get("totalloadavg")),
        gpus=gpus,
        gpus_alloc=None if gpus is None else held("gpus"),
        os=f"{system} {first.get('utsnamerelease', '')}".strip() or None,
        arch=first.get("utsnamemachine") or first.get("arch", "").lower() or None,
    )
