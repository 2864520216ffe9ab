"""Every rule. To add one, write a file like its neighbours and name it here, after any rule that it yields to."""

from nodetide_consumers.detect.rule import AnyRule
from nodetide_consumers.detect.rules import (
    job_gpu_hung,
    job_gpu_idle,
    job_idle,
    job_memory_growing,
    job_memory_near_limit,
    job_memory_over_requested,
    job_node_lagging,
    job_oom_killed,
    job_oversubscribed,
    job_serial,
    node_clock_wrong,
    node_gpu_errors,
    node_gpu_missing,
    node_gpu_throttled,
    node_leftover_job,
    node_memory_exhausted,
    node_novelty,
    node_silent,
    node_stray_processes,
)

RULE_TABLE: tuple[type[AnyRule], ...] = (
    job_idle.JobIdle,
    job_idle.JobStalled,
    job_node_lagging.JobNodeLagging,
    job_serial.JobSerial,
    job_oversubscribed.JobOversubscribed,
    job_memory_near_limit.JobMemoryNearLimit,
    job_memory_growing.JobMemoryGrowing,
    job_oom_killed.JobOomKilled,
    job_memory_over_requested.JobMemoryOverRequested,
    job_gpu_idle.JobGpuIdle,
    job_gpu_hung.JobGpuHung,
    node_silent.NodeSilent,
    node_memory_exhausted.NodeMemoryExhausted,
    node_stray_processes.NodeStrayProcesses,
    node_leftover_job.NodeLeftoverJob,
    node_clock_wrong.NodeClockWrong,
    node_gpu_missing.NodeGpuMissing,
    node_gpu_throttled.NodeGpuThrottled,
    node_gpu_errors.NodeGpuErrors,
    node_novelty.NodeNovelty,
)
RULE_NAMES = tuple(rule.name for rule in RULE_TABLE)
