"""A site's own rule: name each job that runs over 20 processes for each of its CPUs, once.

Copies of this script share the work, and a restarted one carries on where the group stopped.
"""

import nodetide

reported: dict[str, set[str]] = {}

for sample in nodetide.Streams().samples(group="fork-storms", since=0):
    if sample.jobs is None:  # unknown, which is not the same as no jobs
        continue
    storms = {job.id: job for job in sample.jobs if job.procs and job.cpus and job.procs > 20 * job.cpus}
    for job_id in storms.keys() - reported.get(sample.node, set()):
        print(
            f"job {job_id} of {storms[job_id].user} has {storms[job_id].procs} processes on {sample.node}", flush=True
        )
    reported[sample.node] = set(storms)
