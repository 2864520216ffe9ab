"""Inflicts seeded faults, then audits the database against the ledgers. The seed fixes the faults and their order."""

import argparse
import sys
from collections import Counter

from benchmarks.faults.database import DATABASES
from benchmarks.faults.kinds import fill_spool_disk, overflow_spool
from benchmarks.faults.plan import plan_faults, run_faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="inflict each kind of fault once")
    parser.add_argument("--store", choices=list(DATABASES), default="postgres")
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-spool", action="store_true", help="turn the spool's disk off, to see the audit fail")
    options = parser.parse_args()
    plan = plan_faults(options.seed, 0 if options.quick else options.faults, options.store == "postgres")
    if options.no_spool:
        plan = [fault for fault in plan if fault not in (fill_spool_disk, overflow_spool)]
    agent_env = {"NODETIDE_AGENT_SPOOL_MIB": "0"} if options.no_spool else None
    audit = run_faults(options.store, plan, options.seed, 1.8 * len(plan), agent_env)
    kinds = ", ".join(f"{name} {count}" for name, count in Counter(fault.__name__ for fault in plan).most_common())
    print(f"{len(plan)} faults on {options.store}, seed {options.seed}: {kinds}")
    print(f"samples taken: {audit.taken}; finished runs: {audit.runs}; junk messages: {audit.junk}")
    print(f"times that a sink met the database's full disk: {audit.full_disks_met}")
    print(f"damaged or pushed past a cap: {audit.harmed}; drops counted by the agents: {audit.counted_by_agents}")
    for name in ("lost", "repeated", "invented", "miscounts"):
        found = getattr(audit, name)
        print(f"{name}: {len(found)}", *found[:10])
    sys.exit(0 if audit.passed else 1)


if __name__ == "__main__":
    main()
