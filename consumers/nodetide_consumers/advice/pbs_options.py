"""A request as qsub's options. A select or nodes statement replaces the script's whole, so all else in it is kept."""

import math

from nodetide_consumers.advice.request import CannotAsk, Request, as_clock, as_size, share_of_memory

_SHAPE = {"nodes", "cpus"}


def walltime(request: Request, resource: str) -> list[str]:
    changed = "time_limit" in request.changed
    return ["-l", f"{resource}={as_clock(request.time_limit)}"] if changed and request.time_limit else []


def pbs_options(request: Request) -> list[str]:
    select = ["-l", f"select={_select(request)}"] if request.changed - {"time_limit"} else []
    return select + walltime(request, "walltime")


def _split(statement: str, request: Request) -> tuple[int, dict[str, str | None]]:
    """Return how many chunks or nodes to ask for, and the resources that each had."""
    first, *parts = statement.split(":")
    count, parts = (int(first[:9]), parts) if first.isdecimal() else (1, [first, *parts])
    if "+" in statement or not count or count * request.nodes % request.asked.nodes:
        raise CannotAsk
    pairs = (part.partition("=") for part in parts if part)
    return count * request.nodes // request.asked.nodes, {
        name: value if equals else None for name, equals, value in pairs
    }


def _joined(count: int, resources: dict[str, str | None]) -> str:
    return ":".join([str(count), *(name if value is None else f"{name}={value}" for name, value in resources.items())])


def _select(request: Request) -> str:
    asked = request.asked
    ranks = f":mpiprocs={asked.tasks_here}" if asked.tasks_here > 1 else ""
    gpus = f":ngpus={asked.gpus}" if asked.gpus else ""
    count, chunk = _split(request.form.get("select") or f"{asked.nodes}:ncpus={asked.cpus or 1}{ranks}{gpus}", request)

    def scale(resource: str, now: int | None, before: int | None) -> int:
        value = chunk.get(resource) or "1"
        if not value.isdecimal():
            raise CannotAsk
        return math.ceil(int(value[:9]) * (now or 0) / (before or 1))

    if "cpus" in request.changed:
        tasks = scale("mpiprocs", request.tasks_here, asked.tasks_here) if "mpiprocs" in chunk else 1
        cpus = max(tasks, scale("ncpus", request.cpus, asked.cpus))
        chunk |= {name: str(n) for name, n in (("mpiprocs", tasks), ("ompthreads", cpus // tasks)) if name in chunk}
        chunk["ncpus"] = str(cpus)
    if request.mem and asked.mem and ("mem" in request.changed or "mem" not in chunk):
        each = (request.job.mem or asked.mem * asked.nodes) * request.nodes / asked.nodes / count
        chunk["mem"] = as_size(each * request.mem / asked.mem, "mb", "gb")
    if "gpus" in request.changed:
        chunk["ngpus"] = str(scale("ngpus", request.gpus, asked.gpus))
    return _joined(count, chunk)


def torque_options(request: Request) -> list[str]:
    options = []
    if request.changed & (_SHAPE | {"gpus"}):
        count, each = _split(request.form.get("nodes") or str(request.asked.nodes), request)
        if count != request.nodes:
            raise CannotAsk  # Torque has packed several of them on one host
        each |= {"ppn": str(request.cpus or 1), "gpus": str(request.gpus)}
        options += [
            "-l",
            f"nodes={_joined(count, {name: n for name, n in each.items() if name != 'gpus' or request.gpus})}",
        ]
    if request.changed & (_SHAPE | {"mem"}) and request.mem:
        if "pmem" in request.form:
            options += ["-l", f"pmem={as_size(share_of_memory(request, request.cpus or 1), 'mb', 'gb')}"]
        else:
            options += ["-l", f"mem={as_size(request.mem * request.nodes, 'mb', 'gb')}"]
    return options + walltime(request, "walltime")
