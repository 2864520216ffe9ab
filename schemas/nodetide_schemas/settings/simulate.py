from typing import Annotated, Literal

from msgspec import Meta

from nodetide_schemas.settings.section import Section

_TEN_YEARS_S = 315_360_000


class SimulateSettings(Section, frozen=True):
    """The made-up fleet. It samples every `agent.interval` and is polled every `poll.interval`."""

    nodes: Annotated[int, Meta(ge=1, le=1_000_000)] = 100
    """Nodes in the fleet."""
    seed: int = 0
    """The same seed and settings give the same jobs, readings and faults."""
    queues: Annotated[tuple[Literal["shared", "mpi", "gpu"], ...], Meta(min_length=1)] = ("shared", "mpi", "gpu")
    """The kinds of node. With `shared` alone, each node runs about 8 jobs."""
    job_length: Annotated[float, Meta(ge=10, le=1_000_000)] = 7200.0
    """The median run time of a healthy job in seconds. Lower it for more churn."""
    fault_rate: Annotated[float, Meta(ge=0, le=100)] = 0.5
    """Faults a node a day. 0 gives a healthy fleet."""
    faults: tuple[str, ...] = ()
    """The kinds of fault to inject, named as the rules that find them. The default is all."""
    past: Annotated[float, Meta(ge=0, le=_TEN_YEARS_S)] = 0.0
    """Start this many seconds ago, and catch up with the present."""
    past_interval: Annotated[float, Meta(ge=1, le=3600)] | None = None
    """Sample and poll that past only this often, and end it with a few faults that are found at once."""
    speed: Annotated[float, Meta(ge=1)] | None = None
    """Catch up at this many times real time. The default is as fast as possible."""
    duration: Annotated[float, Meta(gt=0, le=_TEN_YEARS_S)] | None = None
    """Stop after this many simulated seconds. The default is to run until stopped."""
    truth: str | None = None
    """A file to which each injected fault is written, as a line of JSON."""
    separate_batches: bool = False
    """Send each sample in a Kafka batch of its own, as separate agents do. It costs the broker and readers more."""
