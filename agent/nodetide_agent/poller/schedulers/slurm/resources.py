"""Trackable resources (TRES) and generic resources (GRES)."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from nodetide_agent.poller.schedulers.losses import cached_parser, lose_value, optional
from nodetide_agent.poller.schedulers.slurm import values

_TYPED_GPU = "gres/gpu:"
# Slurm's 64-bit "unset" and "unlimited" lie above this, and arrive as negative numbers in JSON.
_LARGEST_AMOUNT = 10**18
_GRES_ENTRY = re.compile(r"(?:\([^()]*\)|[^,()])+")
_GPU_ENTRY = re.compile(r"(?:gres[:/])?gpu(?:[:=](.*?))?(?:\((?:IDX:([^()]*)|CNT:(\d+)|[^()]*)\))*")
# As in `shard:t4:5(4/4,1/4,0/4)`, which has the shards held of each GPU. 22.05 names the GPUs: `shard:t4:5(IDX:0-1)`.
_SHARDS = re.compile(r"(?:^|,)shard:[^(,]*(?:\(null\)[^(,]*)?\((IDX:)?([\d/,-]+)\)")
_MAX_GPU_INDICES = 4096


class Resources(NamedTuple):
    """A TRES list. Its dictionaries are shared between jobs, so never change them."""

    cpus: int | None = None
    mem: int | None = None
    nodes: int | None = None
    gpus: int | None = None
    gpu_models: dict[str, int] | None = None
    amounts: dict[str, float] | None = None


class Gpus(NamedTuple):
    """The GPUs in a GRES list."""

    total: int
    models: dict[str, int]
    indices: list[int] | None


@cached_parser
def parse_tres(tres: str) -> Resources:
    """Read `cpu=16,mem=64G,gres/gpu=6,gres/gpu:l4=6`."""
    amounts = {}
    for entry in values.name_list(tres):
        name, equals, amount = entry.rpartition("=")
        if name and equals:
            amounts[name] = optional("TRES", values.mebibytes if name == "mem" else values.size, amount)
        else:
            lose_value("TRES", f"{entry[:80]!r} is not a resource such as mem=4G")
    return _resources(amounts)


def counted_tres(counts: Iterable[tuple[str, int | None]]) -> Resources:
    """Read names and counts as the accounting database holds them, where sizes are MiB."""
    return _resources(
        {
            name: amount * values.MIB if amount and (name == "mem" or name.startswith("bb/")) else amount
            for name, amount in counts
        }
    )


def _resources(raw: dict[str, int | None]) -> Resources:
    known = {name: amount for name, amount in raw.items() if amount is not None and 0 <= amount < _LARGEST_AMOUNT}
    # Typed entries repeat the devices that the untyped one counts.
    models = {name[len(_TYPED_GPU) :]: amount for name, amount in known.items() if name.startswith(_TYPED_GPU)}
    return Resources(
        cpus=known.get("cpu"),
        # To Slurm, no memory means that memory is not counted.
        mem=known.get("mem") or None,
        nodes=known.get("node"),
        gpus=known.get("gres/gpu", sum(models.values()) or None),
        gpu_models={model: amount for model, amount in models.items() if model and amount} or None,
        amounts={name: float(amount) for name, amount in known.items() if amount} or None,
    )


@cached_parser
def parse_gpus(gres: str) -> Gpus:
    """Read `gpu:l4:4(S:0,1),mps:100`, `gpu:l4:2(IDX:0,3)`, or a request such as `gres/gpu:l4=2`."""
    total = 0
    models: dict[str, int] = {}
    indices: list[int] = []
    for entry in _GRES_ENTRY.findall(gres.replace("(null)", "")):
        if not (match := _GPU_ENTRY.fullmatch(entry)):
            continue
        words = [word for word in re.split("[:=]", match[1] or "") if word and word != "no_consume"]
        held = optional("GRES", _indices, match[2] or "") or []
        amount = int(words.pop()) if words and words[-1].isdecimal() else int(match[3] or len(held) or 1)
        total += amount
        indices += held
        if words and amount:
            models[words[0]] = models.get(words[0], 0) + amount
    return Gpus(total, models, sorted(indices) or None)


def gpus_in_use(gres_used: str) -> int:
    """Count the GPUs in a node's GresUsed. One with a shard in use counts, since no job can then have it whole."""
    sharded = (len(_indices(each)) if named else _with_a_shard(each) for named, each in _SHARDS.findall(gres_used))
    return parse_gpus(gres_used).total + sum(sharded)


def _with_a_shard(listed: str) -> int:
    amounts = (shards.partition("/")[0] for shards in listed.split(","))
    return sum(held.isdecimal() and int(held) > 0 for held in amounts)


def _indices(listed: str) -> list[int]:
    if listed in values.ABSENT:
        return []
    return [index for span in values.ranges(listed) for index in span[:_MAX_GPU_INDICES]]
