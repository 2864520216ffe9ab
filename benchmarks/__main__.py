"""Runs the benchmarks one after another: python -m benchmarks [--quick] [NAME...]"""

import subprocess
import sys

# Speed and memory. The fault and accuracy runs are named where their results are documented.
BENCHMARKS = (
    "agent", "agent_inside", "agent_memory", "agent_slowdown", "agent_stop", "serve", "serve_sums", "system", "up",
    "scale_out", "detect", "detect_scale", "sink", "sink_scale", "sink_catch_up", "archive", "metrics", "history",
    "imports", "reads", "run_list", "poller", "novelty_speed", "web", "simulator",
)  # fmt: skip

if __name__ == "__main__":
    flags = [word for word in sys.argv[1:] if word.startswith("-")]
    failed = []
    for name in [word for word in sys.argv[1:] if word not in flags] or BENCHMARKS:
        print(f"\n== {name}", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *flags]).returncode:
            failed.append(name)
    sys.exit(f"could not run: {', '.join(failed)}" if failed else 0)
