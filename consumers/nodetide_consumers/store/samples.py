"""Stores the samples that are new, and finds the gaps between them."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from nodetide_consumers.model.gpus import GpuUse, gpu_use, needs_allocations
from nodetide_consumers.store.agent_epochs import Epoch, EpochKey, Gap, awaited_epochs, lock_epochs, save_epochs
from nodetide_consumers.store.database import Database, Row, storable
from nodetide_consumers.store.gpu_holders import NO_HOLDERS, GpuHolders
from nodetide_consumers.store.migrate import current_version
from nodetide_consumers.store.placement import correct_for_freeze
from nodetide_consumers.store.sample_rows import (
    GPU_COLUMNS,
    JOB_COLUMNS,
    NODE_COLUMNS,
    gpu_rows,
    job_rows,
    node_row,
    row_head,
)
from nodetide_schemas.sample import Sample

_gpus_of = attrgetter("gpus")

Placed = tuple[Sample, int]
"""A sample, and when it was taken."""


class Written(NamedTuple):
    """What became of some samples."""

    stored: int = 0
    duplicates: int = 0
    gaps: Sequence[Gap] = ()
    refused: int = 0
    """Those that a receiver will never take, and that are only counted."""


def write_samples(db: Database, cluster: str, samples: Sequence[Placed], store_created: int) -> Written:
    keys = [(storable(sample.node), storable(sample.epoch)) for sample, _ in samples]
    epochs = lock_epochs(db, cluster, set(keys))
    changed: dict[EpochKey, Epoch] = {}
    new: list[Placed] = []
    # By node, the latest sample that was sent while its agent's spool held no other.
    drained: dict[str, Sample] = {}
    for key, (sample, taken) in zip(keys, samples, strict=True):
        epoch = epochs[key]
        taken = correct_for_freeze(sample, taken, epoch)
        if epoch.last_seq < 0 and taken - sample.seq * sample.interval * 1000 < store_created:
            epoch.first_seq = sample.seq
        if epoch.receive(sample.seq):
            epoch.last_taken, epoch.interval = max(epoch.last_taken, taken), sample.interval
            changed[key] = epoch
            new.append((sample, taken))
            if sample.delivery is None or sample.delivery.backlog == 0:
                drained[key[0]] = sample
            else:
                drained.pop(key[0], None)
    if not new:
        return Written(duplicates=len(samples))
    earlier = [key for key in awaited_epochs(db, cluster) if key[0] in drained and key not in changed]
    if earlier:
        changed |= lock_epochs(db, cluster, earlier)
    gaps = _give_up_on_holes(changed, drained)
    save_epochs(db, cluster, changed)
    _append_rows(db, cluster, new)
    return Written(len(new), len(samples) - len(new), gaps)


def _give_up_on_holes(epochs: dict[EpochKey, Epoch], drained: dict[str, Sample]) -> list[Gap]:
    """Count as lost the samples that are still missing once their node's spool is empty.

    A node's samples arrive in order, so everything that it sent before then has been seen.
    """
    gaps = []
    for (node, name), epoch in epochs.items():
        if epoch.missing and (sample := drained.get(node)):
            lost = epoch.give_up(sample.seq if storable(sample.epoch) == name else epoch.last_seq)
            if lost:
                gaps.append(Gap(node, name, lost))
    return gaps


def _append_rows(db: Database, cluster: str, samples: Sequence[Placed]) -> None:
    row_count = sum(1 + len(sample.jobs or ()) for sample, _ in samples)
    batch = db.new_batch(cluster, min(taken for _, taken in samples), row_count, current_version())
    nodes: list[Row] = []
    jobs: list[Row] = []
    gpus: list[Row] = []
    for (sample, taken), gpu_uses in zip(samples, _gpu_uses(db, cluster, samples), strict=True):
        head = row_head(cluster, sample, taken, batch)
        nodes.append(node_row(head, sample))
        jobs += job_rows(head, sample, gpu_uses)
        if sample.gpus:
            gpus += gpu_rows(head, sample)
    db.append("node_samples", NODE_COLUMNS, nodes)
    db.append("job_samples", JOB_COLUMNS, jobs)
    db.append("gpu_samples", GPU_COLUMNS, gpus)


def _gpu_uses(db: Database, cluster: str, samples: Sequence[Placed]) -> list[dict[str, GpuUse]]:
    """Return each sample's use of GPUs by job. The scheduler's records are read only for the samples that need them."""
    uses: list[dict[str, GpuUse]] = [{}] * len(samples)
    unclear = []
    for index, (sample, _) in enumerate(samples):
        if sample.jobs and (sample.gpus or any(map(_gpus_of, sample.jobs))):
            if needs_allocations(sample):
                unclear.append(index)
            else:
                uses[index] = gpu_use(sample, *NO_HOLDERS)
    if unclear:
        holders = GpuHolders(db, cluster, [samples[index][0] for index in unclear])
        for index in unclear:
            uses[index] = gpu_use(samples[index][0], *holders.at(*samples[index]))
    return uses
