"""A job of known use: `known_use.py NAME CPUS MIB`. It holds that memory, and uses that share of a CPU.

It stops computing when the file NAME.rest appears, and ends when NAME.end does. NAME.cgroup says where it runs.
"""

import sys
import time
from pathlib import Path


def main(name, cpus, mib):
    held = b"x" * (int(mib) << 20)
    cgroup = Path("/proc/self/cgroup").read_text().strip().removeprefix("0::")
    Path(f"{name}.cgroup").write_text(f"/sys/fs/cgroup{cgroup}")
    # It keeps to its own clock of CPU time, so it makes up for the moments in which it was kept waiting.
    start, used_at_start = time.monotonic(), time.process_time()
    while not Path(f"{name}.rest").exists():
        if time.process_time() - used_at_start >= float(cpus) * (time.monotonic() - start):
            time.sleep(0.2)
    while not Path(f"{name}.end").exists():
        time.sleep(2)
    del held


if __name__ == "__main__":
    main(*sys.argv[1:])
