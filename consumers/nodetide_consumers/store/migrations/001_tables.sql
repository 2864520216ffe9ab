-- A released migration never changes. docs/history.md describes every column.

CREATE TABLE nodetide_store (version INTEGER NOT NULL, id TEXT NOT NULL, created BIGINT NOT NULL);

CREATE TABLE clusters (
    cluster TEXT PRIMARY KEY, snapshot_taken BIGINT, jobs_seen BIGINT, raw_since BIGINT
);

CREATE TABLE agent_epochs (
    cluster TEXT NOT NULL, node TEXT NOT NULL, epoch TEXT NOT NULL,
    first_seq BIGINT NOT NULL, last_seq BIGINT NOT NULL, missing TEXT NOT NULL,
    awaited BIGINT NOT NULL, lost BIGINT NOT NULL, last_taken BIGINT NOT NULL, interval_s DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (cluster, node, epoch)
) $often_updated;
CREATE INDEX agent_epochs_awaited ON agent_epochs (cluster, node) WHERE awaited > 0;

CREATE TABLE pending_batches (
    batch $serial_key, cluster TEXT NOT NULL, first_taken BIGINT NOT NULL, row_count INTEGER NOT NULL
);

CREATE TABLE node_samples (
    cluster TEXT NOT NULL, node TEXT NOT NULL, epoch TEXT NOT NULL, seq BIGINT NOT NULL,
    ts BIGINT NOT NULL, taken BIGINT NOT NULL, batch BIGINT NOT NULL, interval_s DOUBLE PRECISION NOT NULL,
    uptime DOUBLE PRECISION, cpus BIGINT, cpu_s DOUBLE PRECISION, cpu_busy DOUBLE PRECISION,
    cpu_user DOUBLE PRECISION, cpu_system DOUBLE PRECISION, cpu_iowait DOUBLE PRECISION, cpu_steal DOUBLE PRECISION,
    load1 DOUBLE PRECISION, load5 DOUBLE PRECISION, load15 DOUBLE PRECISION,
    mem_total BIGINT, mem_available BIGINT, mem_free BIGINT, mem_cache BIGINT, swap_total BIGINT, swap_used BIGINT,
    oom_kills BIGINT, pressure_cpu DOUBLE PRECISION, pressure_mem DOUBLE PRECISION, pressure_io DOUBLE PRECISION,
    swap_read_rate DOUBLE PRECISION, swap_write_rate DOUBLE PRECISION,
    net_read_rate DOUBLE PRECISION, net_write_rate DOUBLE PRECISION,
    disk_read_rate DOUBLE PRECISION, disk_write_rate DOUBLE PRECISION,
    infiniband_read_rate DOUBLE PRECISION, infiniband_write_rate DOUBLE PRECISION,
    lustre_read_rate DOUBLE PRECISION, lustre_write_rate DOUBLE PRECISION,
    nfs_read_rate DOUBLE PRECISION, nfs_write_rate DOUBLE PRECISION,
    net_errors BIGINT, infiniband_errors BIGINT, energy_j DOUBLE PRECISION, power_w DOUBLE PRECISION,
    gpus BIGINT, gpu_util DOUBLE PRECISION, gpu_mem BIGINT, gpu_power_w DOUBLE PRECISION,
    jobs BIGINT, stray_procs BIGINT,
    PRIMARY KEY (cluster, node, taken, epoch, seq)
) $by_time;
CREATE INDEX node_samples_batch ON node_samples (batch);

CREATE TABLE job_samples (
    cluster TEXT NOT NULL, node TEXT NOT NULL, epoch TEXT NOT NULL, seq BIGINT NOT NULL,
    ts BIGINT NOT NULL, taken BIGINT NOT NULL, batch BIGINT NOT NULL, interval_s DOUBLE PRECISION NOT NULL,
    job TEXT NOT NULL, user_name TEXT, name TEXT, since BIGINT NOT NULL, uid BIGINT,
    cpus DOUBLE PRECISION, cpu_s DOUBLE PRECISION, cpus_used DOUBLE PRECISION,
    mem BIGINT, mem_shared BIGINT, mem_cache BIGINT, mem_charged BIGINT, mem_limit BIGINT, mem_kernel_peak BIGINT,
    oom_kills BIGINT, procs BIGINT, power_w DOUBLE PRECISION, energy_j DOUBLE PRECISION,
    io_read BIGINT, io_write BIGINT, io_read_rate DOUBLE PRECISION, io_write_rate DOUBLE PRECISION,
    pressure_cpu DOUBLE PRECISION, pressure_mem DOUBLE PRECISION, pressure_io DOUBLE PRECISION,
    gpus BIGINT, gpus_used DOUBLE PRECISION, gpu_mem BIGINT,
    PRIMARY KEY (cluster, job, taken, node, epoch, seq, since)
) $by_time;
CREATE INDEX job_samples_batch ON job_samples (batch);

CREATE TABLE gpu_samples (
    cluster TEXT NOT NULL, node TEXT NOT NULL, epoch TEXT NOT NULL, seq BIGINT NOT NULL,
    ts BIGINT NOT NULL, taken BIGINT NOT NULL,
    uuid TEXT NOT NULL, parent TEXT, model TEXT, throttled TEXT, minor BIGINT, util DOUBLE PRECISION,
    mem_used BIGINT, mem_total BIGINT, power_w DOUBLE PRECISION, power_limit_w DOUBLE PRECISION,
    temperature_c DOUBLE PRECISION, errors BIGINT,
    PRIMARY KEY (cluster, node, taken, epoch, seq, uuid)
) $by_time;

CREATE TABLE node_rollups (
    cluster TEXT NOT NULL, node TEXT NOT NULL, taken BIGINT NOT NULL, samples INTEGER NOT NULL,
    cpus BIGINT, mem_total BIGINT, mem_used_peak BIGINT, gpus BIGINT, oom_kills BIGINT,
    cpu_busy_sum DOUBLE PRECISION, cpu_iowait_sum DOUBLE PRECISION, load1_sum DOUBLE PRECISION,
    mem_used_sum DOUBLE PRECISION, swap_used_sum DOUBLE PRECISION,
    net_read_rate_sum DOUBLE PRECISION, net_write_rate_sum DOUBLE PRECISION,
    disk_read_rate_sum DOUBLE PRECISION, disk_write_rate_sum DOUBLE PRECISION,
    infiniband_read_rate_sum DOUBLE PRECISION, infiniband_write_rate_sum DOUBLE PRECISION,
    lustre_read_rate_sum DOUBLE PRECISION, lustre_write_rate_sum DOUBLE PRECISION,
    nfs_read_rate_sum DOUBLE PRECISION, nfs_write_rate_sum DOUBLE PRECISION, power_w_sum DOUBLE PRECISION,
    gpu_util_sum DOUBLE PRECISION, gpu_mem_sum DOUBLE PRECISION, gpu_power_w_sum DOUBLE PRECISION,
    cpu_busy_n INTEGER, cpu_iowait_n INTEGER, load1_n INTEGER, mem_used_n INTEGER, swap_used_n INTEGER,
    net_read_rate_n INTEGER, net_write_rate_n INTEGER, disk_read_rate_n INTEGER, disk_write_rate_n INTEGER,
    infiniband_read_rate_n INTEGER, infiniband_write_rate_n INTEGER,
    lustre_read_rate_n INTEGER, lustre_write_rate_n INTEGER, nfs_read_rate_n INTEGER, nfs_write_rate_n INTEGER,
    power_w_n INTEGER, gpu_util_n INTEGER, gpu_mem_n INTEGER, gpu_power_w_n INTEGER,
    PRIMARY KEY (cluster, node, taken)
) $by_time;

CREATE TABLE job_rollups (
    cluster TEXT NOT NULL, job TEXT NOT NULL, node TEXT NOT NULL, since BIGINT NOT NULL, taken BIGINT NOT NULL,
    samples INTEGER NOT NULL, cpus DOUBLE PRECISION, mem_peak BIGINT, mem_limit BIGINT,
    cpus_used_sum DOUBLE PRECISION, mem_sum DOUBLE PRECISION, mem_cache_sum DOUBLE PRECISION,
    io_read_rate_sum DOUBLE PRECISION, io_write_rate_sum DOUBLE PRECISION,
    gpus_used_sum DOUBLE PRECISION, gpu_mem_sum DOUBLE PRECISION, power_w_sum DOUBLE PRECISION,
    cpus_used_n INTEGER, mem_n INTEGER, mem_cache_n INTEGER, io_read_rate_n INTEGER, io_write_rate_n INTEGER,
    gpus_used_n INTEGER, gpu_mem_n INTEGER, power_w_n INTEGER,
    PRIMARY KEY (cluster, job, taken, node, since)
) $by_time;

CREATE TABLE user_rollups (
    cluster TEXT NOT NULL, user_name TEXT NOT NULL, taken BIGINT NOT NULL,
    cpu_s DOUBLE PRECISION, mem_byte_s DOUBLE PRECISION, gpu_s DOUBLE PRECISION, energy_j DOUBLE PRECISION,
    PRIMARY KEY (cluster, user_name, taken)
) $by_time;

CREATE TABLE job_lives (
    cluster TEXT NOT NULL, job TEXT NOT NULL, node TEXT NOT NULL, since BIGINT NOT NULL,
    user_name TEXT, name TEXT, first_taken BIGINT NOT NULL, last_taken BIGINT NOT NULL,
    interval_s DOUBLE PRECISION, cpus DOUBLE PRECISION, cpu_s DOUBLE PRECISION, cpus_used_peak DOUBLE PRECISION,
    mem_peak BIGINT, mem_anon_peak BIGINT, mem_shared_peak BIGINT, mem_cache_peak BIGINT, mem_kernel_peak BIGINT,
    mem_limit BIGINT, oom_kills BIGINT, io_read BIGINT, io_write BIGINT, gpus BIGINT, gpu_mem_peak BIGINT,
    gpu_s DOUBLE PRECISION, energy_j DOUBLE PRECISION, cpus_used_sum DOUBLE PRECISION, mem_sum DOUBLE PRECISION,
    cpus_used_n INTEGER, mem_n INTEGER, samples INTEGER NOT NULL,
    PRIMARY KEY (cluster, job, node, since)
);

CREATE TABLE runs (
    cluster TEXT NOT NULL, job TEXT NOT NULL, submitted BIGINT NOT NULL, started BIGINT NOT NULL, ended BIGINT,
    source TEXT NOT NULL, recorded BIGINT NOT NULL, scheduler TEXT NOT NULL, state TEXT NOT NULL,
    display_id TEXT, array_id TEXT, array_task BIGINT, task_count BIGINT NOT NULL, het_id TEXT, name TEXT,
    user_name TEXT, uid BIGINT, gid BIGINT, account TEXT, qos TEXT, queue TEXT, reason TEXT, priority DOUBLE PRECISION,
    eligible BIGINT, time_limit DOUBLE PRECISION, time_used DOUBLE PRECISION, time_suspended DOUBLE PRECISION,
    time_waited DOUBLE PRECISION, cpu_time_limit DOUBLE PRECISION, restarts BIGINT,
    cpus BIGINT, mem BIGINT, gpus BIGINT, nodes BIGINT, tasks BIGINT,
    cpus_req BIGINT, mem_req BIGINT, gpus_req BIGINT, nodes_req BIGINT,
    cpu_s DOUBLE PRECISION, mem_peak BIGINT, mem_peak_task BIGINT,
    measured_until BIGINT, measured_nodes BIGINT, measured_cpu_s DOUBLE PRECISION, measured_mem_peak BIGINT,
    measured_gpu_s DOUBLE PRECISION, measured_energy_j DOUBLE PRECISION,
    exit_code BIGINT, signal BIGINT, failed_step TEXT, failed_node TEXT, cancelled_by TEXT, admin_comment TEXT,
    gpu_models TEXT, tres TEXT, node_list TEXT, allocations TEXT,
    PRIMARY KEY (cluster, job, submitted, started)
);
CREATE INDEX runs_ended ON runs (cluster, ended);
CREATE INDEX runs_user ON runs (cluster, user_name, started);
CREATE INDEX runs_display_id ON runs (cluster, display_id) WHERE display_id IS NOT NULL;
CREATE INDEX runs_array_id ON runs (cluster, array_id) WHERE array_id IS NOT NULL;
CREATE INDEX runs_het_id ON runs (cluster, het_id) WHERE het_id IS NOT NULL;

CREATE TABLE node_states (
    cluster TEXT NOT NULL, node TEXT NOT NULL, since BIGINT NOT NULL, until BIGINT,
    available BOOLEAN NOT NULL, state TEXT, flags TEXT, reason TEXT,
    cpus BIGINT, cpus_alloc BIGINT, mem BIGINT, mem_alloc BIGINT, gpus BIGINT, gpus_alloc BIGINT,
    PRIMARY KEY (cluster, node, since)
);
CREATE INDEX node_states_until ON node_states (cluster, until);

CREATE TABLE user_allocations (
    cluster TEXT NOT NULL, user_name TEXT NOT NULL, since BIGINT NOT NULL, until BIGINT,
    jobs_running BIGINT, jobs_pending BIGINT, cpus_alloc BIGINT, mem_alloc BIGINT, gpus_alloc BIGINT,
    PRIMARY KEY (cluster, user_name, since)
);
CREATE INDEX user_allocations_until ON user_allocations (cluster, until);

CREATE TABLE findings (
    cluster TEXT NOT NULL, id TEXT NOT NULL, opened BIGINT NOT NULL, resolved BIGINT,
    rule TEXT NOT NULL, severity TEXT NOT NULL, job TEXT, user_name TEXT, summary TEXT NOT NULL, message TEXT NOT NULL,
    PRIMARY KEY (cluster, id, opened)
);
CREATE INDEX findings_resolved ON findings (cluster, resolved);
CREATE INDEX findings_opened ON findings (cluster, opened);

CREATE TABLE finding_subjects (
    cluster TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL, id TEXT NOT NULL, opened BIGINT NOT NULL,
    PRIMARY KEY (cluster, kind, name, id, opened)
);
