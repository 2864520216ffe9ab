"""A request as arguments for each scheduler's submit command."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from nodetide_consumers.advice.pbs_options import pbs_options, torque_options, walltime
from nodetide_consumers.advice.request import CannotAsk, Request, as_clock, as_size, share_of_memory
from nodetide_consumers.advice.site import Site
from nodetide_consumers.advice.slurm_options import slurm_caveats, slurm_options

_SHAPE = {"nodes", "cpus"}
# Where memory is given by the CPU, fewer CPUs would silently mean less memory. So it is stated whenever they change.
_SHAPE_OR_MEMORY = _SHAPE | {"mem"}
_FIRST_PBS_PRO_RELEASE = 8  # Torque's releases end at 7
_RESIDENT_MEMORY = ("m_mem_free", "h_rss", "mem_free")
_ADDRESS_SPACE = ("h_vmem", "virtual_free", "h_data", "s_vmem")
_GRID_ENGINE_GPUS = ("gpu", "gpus", "ngpus", "gpu_card")


def _gridengine(request: Request) -> list[str]:
    options, form = [], request.form
    if request.changed & _SHAPE and request.cpus:
        # Each site names its parallel environments, and these are the usual names.
        environment = form.get("pe") or ("smp" if request.nodes == 1 else "mpi")
        options += ["-pe", environment, str(request.cpus * request.nodes)]
    if request.changed & _SHAPE_OR_MEMORY and request.mem:
        names = [name for name in (*_RESIDENT_MEMORY, *_ADDRESS_SPACE) if name in form] or ["mem_free"]
        # Address space may be far above the memory that was measured, so a limit on it is never cut.
        if len(names) > 1 or (names[0] in _ADDRESS_SPACE and request.mem < (request.asked.mem or 0)):
            raise CannotAsk
        options += ["-l", f"{names[0]}={as_size(share_of_memory(request, request.cpus or 1), 'M', 'G')}"]
    if "gpus" in request.changed:
        options += ["-l", f"{next((name for name in _GRID_ENGINE_GPUS if name in form), 'gpu')}={request.gpus}"]
    return options + walltime(request, "h_rt")


def _lsf(request: Request) -> list[str]:
    options = []
    if request.changed & _SHAPE and request.cpus:
        options += ["-n", str(request.cpus * request.nodes), "-R", f"span[ptile={request.cpus}]"]
    if request.changed & _SHAPE_OR_MEMORY and request.mem:
        memory = as_size(request.mem, "MB", "GB")
        options += ["-M", memory, "-R", f"rusage[mem={memory}]"]
    if "gpus" in request.changed:
        if not request.gpus:
            raise CannotAsk
        options += ["-gpu", f"num={request.gpus}"]
    if "time_limit" in request.changed and request.time_limit:
        options += ["-W", as_clock(request.time_limit).removesuffix(":00")]
    return options


def _htcondor(request: Request) -> list[str]:
    commands = {
        "nodes": f"machine_count={request.nodes}",
        "cpus": f"request_cpus={request.cpus}",
        "mem": f"request_memory={as_size(request.mem or 0, 'MB', 'GB')}",
        "gpus": f"request_gpus={request.gpus}",
        "time_limit": f"allowed_execute_duration={request.time_limit or 0:.0f}",
    }
    # Only what is appended overrides the submit file.
    return [word for name, command in commands.items() if name in request.changed for word in ("-append", command)]


Caveats = Callable[[Request, list[str]], list[str]]
"""Given a request and its options, says what to check because the scheduler's record does not tell it."""


def _unless_known(by_option: dict[str, str]) -> Caveats:
    """Each caveat is for the options that start with its key, unless the job's own form of it is known."""
    return lambda request, options: [
        text
        for start, text in by_option.items()
        if start.strip("-=") not in request.form and any(word.startswith(start) for word in options)
    ]


class Syntax(NamedTuple):
    program: str
    options: Callable[[Request], list[str]]
    caveats: Caveats


_GRID_ENGINE_CAVEATS = {
    "-pe": "Use your own parallel environment's name.",
    "mem_free=": "Your site may use another name than mem_free.",
}
_SYNTAXES = {
    "pbs": Syntax("qsub", pbs_options, _unless_known({"select=": "Add any other resources that your select had."})),
    "torque": Syntax("qsub", torque_options, _unless_known({"nodes=": "Add any node properties that you had."})),
    "gridengine": Syntax("qsub", _gridengine, _unless_known(_GRID_ENGINE_CAVEATS)),
    "lsf": Syntax(
        "bsub", _lsf, _unless_known({"-M": "This is for each host: divide it if your site counts by the slot."})
    ),
    "htcondor": Syntax("condor_submit", _htcondor, _unless_known({})),
}
_WORDS_ONLY = Syntax("", lambda _: [], _unless_known({}))


def syntax_of(site: Site) -> Syntax:
    if site.scheduler == "slurm":
        return Syntax("sbatch", partial(slurm_options, site.release), slurm_caveats)
    is_torque = site.scheduler == "pbs" and () < site.release < (_FIRST_PBS_PRO_RELEASE,)
    return _SYNTAXES.get("torque" if is_torque else site.scheduler or "", _WORDS_ONLY)
