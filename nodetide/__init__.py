"""Telemetry for HPC clusters. `Streams` reads the topics, and `Client` asks the server."""

import importlib
from typing import TYPE_CHECKING

from nodetide_schemas.errors import NodetideError
from nodetide_schemas.version import __version__

if TYPE_CHECKING:
    from nodetide._public import Client, Streams
    from nodetide_consumers.client.api import NotFound
    from nodetide_schemas.findings import Finding
    from nodetide_schemas.history import History, Run
    from nodetide_schemas.past import ListedRun
    from nodetide_schemas.sample import JobSample, Sample
    from nodetide_schemas.scheduler import FinishedRun, Job, Snapshot
    from nodetide_schemas.silences import Silence
    from nodetide_schemas.state import (
        ClusterSummary,
        GroupState,
        JobDetail,
        JobState,
        NodeDetail,
        NodeState,
        StateMessage,
    )

__all__ = [
    "Client", "ClusterSummary", "Finding", "FinishedRun", "GroupState", "History", "Job", "JobDetail", "JobSample",
    "JobState", "ListedRun", "NodeDetail", "NodeState", "NodetideError", "NotFound", "Run", "Sample", "Silence",
    "Snapshot", "StateMessage", "Streams", "__version__",
]  # fmt: skip

# The agent imports this package too, and must not pay for an HTTP client. So each name is loaded on first use.
_HOMES = {
    "nodetide._public": ("Client", "Streams"),
    "nodetide_consumers.client.api": ("NotFound",),
    "nodetide_schemas.findings": ("Finding",),
    "nodetide_schemas.history": ("History", "Run"),
    "nodetide_schemas.past": ("ListedRun",),
    "nodetide_schemas.sample": ("JobSample", "Sample"),
    "nodetide_schemas.scheduler": ("FinishedRun", "Job", "Snapshot"),
    "nodetide_schemas.silences": ("Silence",),
    "nodetide_schemas.state": (
        "ClusterSummary", "GroupState", "JobDetail", "JobState", "NodeDetail", "NodeState", "StateMessage",
    ),
}  # fmt: skip


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(module), name)
        raise AttributeError(f"module 'nodetide' has no attribute {name!r}")
