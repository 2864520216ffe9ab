"""How a job asked for its resources, as sbatch's options, from what the controller shows of it."""

import re
from functools import lru_cache
from typing import NamedTuple

from nodetide_agent.poller.schedulers.slurm import values
from nodetide_agent.poller.schedulers.slurm.resources import parse_gpus
from nodetide_schemas.scheduler import SLURM_GPU_OPTIONS, SLURM_MEMORY_OPTIONS, Job

_GRES = re.compile(r"gres[:/]([^,]+)")
_GPU = re.compile(r"gpu(?:[:=]|$)")


class Asked(NamedTuple):
    """Slurm's own text for each, such as `gres/gpu:a100:2`."""

    per_job: str = ""
    per_node: str = ""
    per_task: str = ""
    per_socket: str = ""
    cpus_per_gpu: str = ""
    mem_per_gpu: str = ""
    cpus_per_task: int | None = None
    mem_option: str | None = None
    """`mem` or `mem-per-cpu`, if it is known which."""
    mem: int | None = None


def memory_option(amount: int | None, mem: int | None, cpus: int | None, nodes: int | None) -> str | None:
    """squeue prints an amount for each CPU just like one for each node, so tell them apart by the total."""
    if amount is None or not (mem and cpus and nodes):
        return None
    if amount and cpus == nodes:
        return None
    return "mem" if amount == 0 or amount * nodes == mem else "mem-per-cpu"


@lru_cache(maxsize=4096)
def submit_options(asked: Asked) -> dict[str, str]:
    """Jobs share the result, so never change it. Slurm shows `--gres=gpu` as it does `--gpus-per-node`."""
    options = {"cpus-per-task": str(asked.cpus_per_task)} if asked.cpus_per_task else {}
    for option, text in zip(SLURM_GPU_OPTIONS, asked[:4], strict=True):
        if (gpus := parse_gpus(text)).total:
            options[option] = ",".join(f"{model}:{count}" for model, count in gpus.models.items()) or str(gpus.total)
    if others := [entry.replace("=", ":") for entry in _GRES.findall(asked.per_node) if not _GPU.match(entry)]:
        options["gres"] = ",".join(others)
    if cpus := parse_gpus(asked.cpus_per_gpu).total:
        options["cpus-per-gpu"] = str(cpus)
    if mebibytes := parse_gpus(asked.mem_per_gpu).total:
        options["mem-per-gpu"] = f"{mebibytes}M"
    elif asked.mem_option and asked.mem is not None:
        options[asked.mem_option] = f"{asked.mem // values.MIB}M"
    return options


def lacks_memory_option(job: Job) -> bool:
    return bool(job.mem and job.submit_options and SLURM_MEMORY_OPTIONS.isdisjoint(job.submit_options))
