"""A consumer: print each node that is over 90% busy, from five minutes ago on."""

from datetime import timedelta

import nodetide

for sample in nodetide.Streams().samples(since=timedelta(minutes=5)):
    if sample.cpu_busy is not None and sample.cpu_busy > 0.9:
        print(sample.node, f"{sample.cpu_busy:.0%}", [job.id for job in sample.jobs or []], flush=True)
