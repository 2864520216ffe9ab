"""A record of every sample taken, kept apart from the spool and from all code that delivers.

`python -m benchmarks.faults.ledger LEDGER agent ...` is the real `nodetide agent ...`, except that each sample is
also noted in the file LEDGER as it leaves the sampler.
"""

import json
import sys
from pathlib import Path
from typing import NamedTuple


class Taken(NamedTuple):
    """What identifies a sample, and enough of its content to show that it arrived unchanged."""

    node: str
    epoch: str
    seq: int
    ts: int
    mem_free: int | None
    jobs: int


def read_ledger(path: Path) -> list[Taken]:
    whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [Taken(*json.loads(line)) for line in whole_lines]


def main() -> None:
    from nodetide.cli import main as nodetide
    from nodetide_agent.node.sampler import Sampler
    from nodetide_schemas.sample import Sample

    take = Sampler.take
    with open(sys.argv[1], "ab", buffering=0) as ledger:

        def take_and_note(sampler: Sampler, epoch: str, seq: int) -> Sample:
            sample = take(sampler, epoch, seq)
            taken = Taken(sample.node, epoch, seq, sample.ts, sample.mem_free, len(sample.jobs or ()))
            ledger.write(json.dumps(taken).encode() + b"\n")
            return sample

        Sampler.take = take_and_note  # type: ignore[assignment]
        nodetide(sys.argv[2:])


if __name__ == "__main__":
    main()
