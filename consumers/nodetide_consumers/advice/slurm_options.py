"""A request as sbatch's options, in the form that the job asked in. Slurm refuses or adds up options of two forms."""

import math

from nodetide_consumers.advice.request import CannotAsk, Request, as_clock, as_size, share_of_memory
from nodetide_schemas.scheduler import SLURM_GPU_OPTIONS, SLURM_MEMORY_OPTIONS

_THREADS_A_CORE = 2
_LAST_RELEASE_WITH_BOTH = (24, 11)


def slurm_options(release: tuple[int, ...], request: Request) -> list[str]:
    changed, form = request.changed, request.form
    has_new_shape = bool(changed & {"nodes", "cpus"})
    options = []
    if has_new_shape or ("gpus" in changed and form):
        # Without these, smaller tasks would be packed on fewer nodes, which then lack memory.
        options += [f"--nodes={request.nodes}", f"--ntasks={request.tasks}"]
    if "cpus" in changed and _was_given_more_cpus(request):
        raise CannotAsk
    cpus = request.cpus or 1
    if "cpus-per-gpu" in form and changed & {"cpus", "gpus"}:
        each = math.ceil(cpus / _gpus(request))
        cpus = each * _gpus(request)
        options.append(f"--cpus-per-gpu={each}")
    elif "cpus" in changed:
        options.append(f"--cpus-per-task={cpus // request.tasks_here}")
    if request.mem and (has_new_shape or "mem" in changed or ("gpus" in changed and form)):
        options.append(_memory(request, cpus))
    if "gpus" in changed or (has_new_shape and request.gpus and form):
        options += _gpu_options(request, release)
    if "time_limit" in changed and request.time_limit:
        options.append(f"--time={as_clock(request.time_limit)}")
    return options


def slurm_caveats(request: Request, options: list[str]) -> list[str]:
    caveats = []
    if any(option.startswith("--mem=") for option in options) and request.form.keys().isdisjoint(SLURM_MEMORY_OPTIONS):
        caveats.append("Remove any --mem-per-cpu or --mem-per-gpu from the script: Slurm refuses them beside --mem.")
    if not request.form and "cpus" in request.changed:
        caveats.append("It is not known how the job asked for CPUs, so check the number of tasks.")
    if not request.form and "gpus" in request.changed:
        caveats.append("Remove any option of the script that starts with --gpus, or ends with -per-gpu.")
    return caveats


def _was_given_more_cpus(request: Request) -> bool:
    """A job that is given whole nodes gets them whatever it asks for each task."""
    each = request.form.get("cpus-per-task", "")
    if "cpus-per-gpu" in request.form or not each.isdecimal():
        return False
    return (request.asked.cpus or 0) > request.asked.tasks_here * int(each[:9]) * _THREADS_A_CORE


def _gpus(request: Request) -> int:
    if not request.gpus:
        raise CannotAsk  # an amount for each GPU cannot be taken back
    return request.gpus


def _memory(request: Request, cpus: int) -> str:
    if "mem-per-gpu" in request.form:
        return f"--mem-per-gpu={as_size(share_of_memory(request, _gpus(request)), 'M', 'G')}"
    if "mem-per-cpu" in request.form:
        return f"--mem-per-cpu={as_size(share_of_memory(request, cpus), 'M', 'G')}"
    return f"--mem={as_size(request.mem or 0, 'M', 'G')}"


def _gpu_options(request: Request, release: tuple[int, ...]) -> list[str]:
    gpus, forms = request.gpus or 0, [name for name in SLURM_GPU_OPTIONS if name in request.form]
    if not forms:
        models = list(request.job.gpu_models or ())
        model = f"{models[0]}:" if len(models) == 1 else ""
        return [f"--gres=gpu:{model}{gpus}" if gpus else "--gres=none"] if "gpus" in request.changed else []
    return [option for name in forms for option in _in_form(request, name, gpus, release)]


def _in_form(request: Request, name: str, gpus: int, release: tuple[int, ...]) -> list[str]:
    model, colon, before = request.form[name].rpartition(":")
    if not before.isdecimal():
        raise CannotAsk
    count = {
        "gpus": gpus * request.nodes,
        "gpus-per-node": gpus,
        "gpus-per-task": math.ceil(gpus / request.tasks_here),
        "gpus-per-socket": math.ceil(int(before[:9]) * gpus / (request.asked.gpus or 1)),
    }[name]
    if "gpus" not in request.changed and (name in ("gpus-per-node", "gpus-per-socket") or "," in model):
        return []
    is_no_cut = name != "gpus" and str(count) == before and request.tasks_here == request.asked.tasks_here
    if "gpus" in request.changed and gpus and ("," in model or is_no_cut):
        raise CannotAsk  # it is not known which of several models it used, or each task would still get its own
    value = f"{model}{colon}{count}" if count else "0"
    if name != "gpus-per-node":
        return [f"--{name}={value}"]
    # Slurm shows these two alike, and gives a job the larger if the script has the one and the command the other.
    # Later releases refuse the two together, so there the script's --gres is overridden with one that has no GPU.
    takes_both = () < release <= _LAST_RELEASE_WITH_BOTH
    gres = [*([f"gpu:{value}"] if count and takes_both else []), *filter(None, [request.form.get("gres")])]
    return [f"--gres={','.join(gres) or 'none'}", f"--gpus-per-node={value}"]
