"""The peak memory and the CPU time of `nodetide import`.

Two million runs of `sacct -P` go into SQLite and into PostgreSQL, and 300,000 of each other format into SQLite.
"""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.measure import parse_arguments, report
from nodetide_consumers.store import open_store
from tests.reports.long_files import FORMATS
from tests.services.postgres import Postgres
from tests.services.processes import open_directory


def measure(name: str, path: Path, url: str, runs: int) -> None:
    command = [sys.executable, "-m", "nodetide", "import", "--cluster", "default", "--store", url, str(path)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        usage = os.wait4(child.pid, 0)[2]
    with open_store(url, "default", read_only=True) as store:
        assert store.query("SELECT COUNT(*) FROM runs") == [(runs,)]
    report(f"{runs:,} runs of {name}, peak memory", [usage.ru_maxrss / 1024], "MiB", at_most=300)
    report(f"{runs:,} runs of {name}, speed", [runs / (usage.ru_utime + usage.ru_stime)], "runs a CPU second")


def main() -> None:
    quick = parse_arguments(__doc__).quick
    with open_directory("imports") as directory, Postgres(directory) as postgres:
        for form, pieces in FORMATS.items():
            runs, path = 2000 if quick else 2_000_000 if form == "sacct" else 300_000, directory / "saved"
            with path.open("w") as file:
                file.writelines(pieces(runs))
            measure(f"{form} into SQLite", path, f"sqlite:///{directory}/{form}.db", runs)
            if form == "sacct":
                measure(f"{form} into PostgreSQL", path, postgres.create_database(), runs)


if __name__ == "__main__":
    main()
