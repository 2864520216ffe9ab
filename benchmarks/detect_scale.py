"""The detector's time and memory as the fleet grows: decoding, the fold and every rule, without Kafka.

Each size runs in a process of its own. The last line shows what a short run leaves out: it is timed after 32
minutes, when every window has filled and findings are open.

Last comes what a design in two stages would add: cutting each sample up by its jobs' owners, and decoding the pieces.
"""

import os
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from itertools import groupby, islice
from multiprocessing import get_context

from confluent_kafka import murmur2
from msgspec import json
from msgspec.structs import replace

from benchmarks.large_fleet import INTERVAL_S, POLL_S, fleet_messages
from benchmarks.measure import parse_arguments, report, resident_mib
from nodetide_consumers.detect.engine import Engine
from nodetide_runtime.garbage import collect_seldom
from nodetide_schemas.codec import MessageDecoder, encode
from nodetide_schemas.sample import JobSample, Sample
from nodetide_schemas.scheduler import SnapshotPart
from nodetide_schemas.settings.detect import DetectSettings
from nodetide_schemas.topics import JOBS, SAMPLES

START_MS = 1_798_000_200_000


def measure(nodes: int, warm_up_polls: int, polls: int) -> tuple[list[float], float]:
    """Return the CPU microseconds for each node and interval, in each poll period, and the peak MiB gained."""
    collect_seldom()  # as the role does
    messages = fleet_messages("sim-scale", nodes, START_MS, (warm_up_polls + polls) * POLL_S - 0.001)
    decode_sample, decode_part = MessageDecoder(Sample).decode, MessageDecoder(SnapshotPart).decode
    engine, before, costs = Engine("sim-scale", DetectSettings()), 0.0, []
    for _, period in groupby(messages, key=lambda message: (message.time_ms - START_MS) // (POLL_S * 1000)):
        before = before or resident_mib(os.getpid())
        spent = 0.0
        while batch := list(islice(period, 200)):
            start = time.process_time()
            for time_ms, topic, _, value in batch:
                if topic is not JOBS:
                    engine.add(decode_sample(value) if topic is SAMPLES else decode_part(value), time_ms)
            spent += time.process_time() - start
        costs.append(spent * 1e6 / nodes / (POLL_S / INTERVAL_S))
    assert not engine.rule_errors
    return costs[warm_up_polls:], resident_mib(os.getpid(), "VmHWM") - before


def hand_over(nodes: int) -> float:
    """Return the CPU microseconds a sample, beyond decoding it once. Kafka's share is left out."""
    values = [each.value for each in fleet_messages("sim-scale", nodes, START_MS, POLL_S) if each.topic is SAMPLES]
    decode, decode_pieces, spent = MessageDecoder(Sample).decode, json.Decoder(list[Sample]).decode, 0.0
    for first in range(0, len(values), 100):
        samples, start = list(map(decode, values[first : first + 100])), time.process_time()
        pieces: dict[int, list[Sample]] = defaultdict(list)
        for sample in samples:
            jobs: dict[int, list[JobSample]] = defaultdict(list)
            for job in sample.jobs or ():
                jobs[murmur2((job.user or job.id).encode(), SAMPLES.partitions)].append(job)
            for partition, own in jobs.items():
                pieces[partition].append(replace(sample, jobs=own, sources=None, uname=None))
        for batch in pieces.values():
            decode_pieces(encode(batch))
        spent += time.process_time() - start
    return spent * 1e6 / len(values)


def main() -> None:
    quick = parse_arguments(__doc__).quick
    runs = [(500, 1, 2), (2000, 1, 2)] if quick else [(1000, 1, 5), (10_000, 1, 3), (1000, 64, 3)]
    first = 0.0
    for nodes, warm_up_polls, polls in runs:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            costs, mib = pool.submit(measure, nodes, warm_up_polls, polls).result()
        first = first or sum(costs) / len(costs)
        name = f"{nodes:,} nodes" + (", windows full" if warm_up_polls > 1 else "")
        report(f"{name}: CPU a sample", costs, "us")
        report(f"{name}: that against the first size", [cost / first for cost in costs], "times")
        report(f"{name}: share of a core", [cost * nodes / INTERVAL_S / 1e6 for cost in costs])
        report(f"{name}: peak memory", [mib], f"MiB ({mib * 1024 / nodes:.0f} KiB a node)")
    report("the hand-over between two stages, against all of the first size's work", [hand_over(1000) / first])


if __name__ == "__main__":
    main()
