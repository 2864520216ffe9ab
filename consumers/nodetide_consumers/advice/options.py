"""A request as arguments for each scheduler's submit command."""

import math
from collections.abc import Callable
from typing import NamedTuple

from nodetide_consumers.advice.sizing import GIB, MIB, Request
from nodetide_schemas.state import SchedulerHealth

_SHAPE = {"nodes", "cpus"}
# Where memory is given by the CPU, fewer CPUs would silently mean less memory. So it is stated whenever they change.
_SHAPE_OR_MEMORY = _SHAPE | {"mem"}
_FIRST_PBS_PRO_RELEASE = 8  # Torque's releases end at 7


def _memory(byte_count: float, mega: str, giga: str) -> str:
    return f"{int(byte_count // GIB)}{giga}" if byte_count % GIB == 0 else f"{math.ceil(byte_count / MIB)}{mega}"


def _clock(seconds: float) -> str:
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    return f"{hours}:{minutes:02}:00"


def _slurm(request: Request) -> list[str]:
    options = []
    if request.changed & _SHAPE:
        options.append(f"--nodes={request.nodes}")
    if request.changed & _SHAPE and request.cpus:
        tasks_here = min(request.cpus, math.ceil((request.tasks or 1) / request.nodes))
        options += [f"--ntasks={tasks_here * request.nodes}", f"--cpus-per-task={request.cpus // tasks_here}"]
    if request.changed & _SHAPE_OR_MEMORY and request.mem:
        options.append(f"--mem={_memory(request.mem, 'M', 'G')}")
    if "gpus" in request.changed:
        model = f"{request.gpu_model}:" if request.gpu_model else ""
        options.append(f"--gres=gpu:{model}{request.gpus}" if request.gpus else "--gres=none")
    if "time_limit" in request.changed and request.time_limit:
        options.append(f"--time={_clock(request.time_limit)}")
    return options


def _walltime(request: Request, resource: str) -> list[str]:
    changed = "time_limit" in request.changed
    return ["-l", f"{resource}={_clock(request.time_limit)}"] if changed and request.time_limit else []


def _pbs(request: Request) -> list[str]:
    # A select statement replaces the earlier one whole.
    chunk = f"select={request.nodes}"
    if request.cpus:
        chunk += f":ncpus={request.cpus}"
        if (tasks_here := min(request.cpus, (request.tasks or 1) // request.nodes)) > 1:
            chunk += f":mpiprocs={tasks_here}"
    if request.mem:
        chunk += f":mem={_memory(request.mem, 'mb', 'gb')}"
    if request.gpus:
        chunk += f":ngpus={request.gpus}"
    return (["-l", chunk] if request.changed - {"time_limit"} else []) + _walltime(request, "walltime")


def _torque(request: Request) -> list[str]:
    options = []
    if request.changed & (_SHAPE | {"gpus"}):
        gpus = f":gpus={request.gpus}" if request.gpus else ""
        options += ["-l", f"nodes={request.nodes}:ppn={request.cpus or 1}{gpus}"]
    if request.changed & _SHAPE_OR_MEMORY and request.mem:
        options += ["-l", f"mem={_memory(request.mem * request.nodes, 'mb', 'gb')}"]
    return options + _walltime(request, "walltime")


def _gridengine(request: Request) -> list[str]:
    options = []
    if request.changed & _SHAPE and request.cpus:
        # Each site names its parallel environments, and these are the usual names.
        options += ["-pe", "smp" if request.nodes == 1 else "mpi", str(request.cpus * request.nodes)]
    if request.changed & _SHAPE_OR_MEMORY and request.mem:
        # Not h_vmem: that limits address space, which may be far above the memory that was measured.
        options += ["-l", f"mem_free={_memory(request.mem / (request.cpus or 1), 'M', 'G')}"]
    if "gpus" in request.changed:
        options += ["-l", f"gpu={request.gpus}"]
    return options + _walltime(request, "h_rt")


def _lsf(request: Request) -> list[str]:
    options = []
    if request.changed & _SHAPE and request.cpus:
        options += ["-n", str(request.cpus * request.nodes), "-R", f"span[ptile={request.cpus}]"]
    if request.changed & _SHAPE_OR_MEMORY and request.mem:
        memory = _memory(request.mem, "MB", "GB")
        options += ["-M", memory, "-R", f"rusage[mem={memory}]"]
    if "gpus" in request.changed and request.gpus:
        options += ["-gpu", f"num={request.gpus}"]
    if "time_limit" in request.changed and request.time_limit:
        options += ["-W", _clock(request.time_limit).removesuffix(":00")]
    return options


def _htcondor(request: Request) -> list[str]:
    commands = {
        "nodes": f"machine_count={request.nodes}",
        "cpus": f"request_cpus={request.cpus}",
        "mem": f"request_memory={_memory(request.mem or 0, 'MB', 'GB')}",
        "gpus": f"request_gpus={request.gpus}",
        "time_limit": f"allowed_execute_duration={request.time_limit or 0:.0f}",
    }
    # Only what is appended overrides the submit file.
    return [word for name, command in commands.items() if name in request.changed for word in ("-append", command)]


class Syntax(NamedTuple):
    program: str
    options: Callable[[Request], list[str]]
    caveats: dict[str, str]
    """What the scheduler's record does not tell, by the start of the option that it affects."""


SYNTAXES = {
    "slurm": Syntax(
        "sbatch",
        _slurm,
        {"--mem=": "Remove any --mem-per-cpu or --mem-per-gpu from the script: Slurm refuses them beside --mem."},
    ),
    "pbs": Syntax("qsub", _pbs, {"select=": "Add any other resources that your select statement had."}),
    "torque": Syntax("qsub", _torque, {"nodes=": "Add any node properties that you had asked for."}),
    "gridengine": Syntax(
        "qsub",
        _gridengine,
        {
            "-pe": "Use your own parallel environment's name.",
            "mem_free=": "Your site may use another name than mem_free.",
        },
    ),
    "lsf": Syntax("bsub", _lsf, {"-M": "This is for each host: divide it if your site counts memory by the slot."}),
    "htcondor": Syntax("condor_submit", _htcondor, {}),
}


def syntax_of(scheduler: SchedulerHealth | None) -> Syntax | None:
    if scheduler is None:
        return None
    major = (scheduler.version or "").partition(".")[0]
    is_torque = scheduler.name == "pbs" and major.isdecimal() and int(major) < _FIRST_PBS_PRO_RELEASE
    return SYNTAXES.get("torque" if is_torque else scheduler.name)
