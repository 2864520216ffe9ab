-- A released migration never changes. docs/history.md describes every column.

-- A sink of 0.1.0 checks the tables' version only when it starts, and copies samples in by position. Once job_samples
-- has another column, PostgreSQL calls that bad data, and the sink would reject every sample. But it adds a row here
-- first, and it takes a failed check to mean that the database is away. So it pauses, and logs the check's name.
-- SQLite needs no check: its error about the number of columns already makes that sink pause.
ALTER TABLE pending_batches ADD COLUMN tables_version INTEGER;
$postgresql_only ALTER TABLE pending_batches ADD CONSTRAINT this_sink_is_older_than_the_tables_so_upgrade_nodetide CHECK (tables_version IS NOT NULL) NOT VALID;

ALTER TABLE job_samples ADD COLUMN mem_swap BIGINT;
ALTER TABLE job_rollups ADD COLUMN mem_swap_sum DOUBLE PRECISION;
ALTER TABLE job_rollups ADD COLUMN mem_swap_n INTEGER;
ALTER TABLE job_lives ADD COLUMN mem_swap_peak BIGINT;

ALTER TABLE job_lives ADD COLUMN gpus_used_sum DOUBLE PRECISION;
ALTER TABLE job_lives ADD COLUMN gpus_used_n INTEGER;

ALTER TABLE clusters ADD COLUMN scheduler TEXT;

ALTER TABLE runs ADD COLUMN node_count BIGINT;
ALTER TABLE runs ADD COLUMN array_ranges TEXT;
ALTER TABLE runs ADD COLUMN inherited TEXT;
ALTER TABLE runs ADD COLUMN submit_options TEXT;
ALTER TABLE runs ADD COLUMN step_tasks BIGINT;
ALTER TABLE runs ADD COLUMN failed_step_state TEXT;
ALTER TABLE runs ADD COLUMN failed_step_exit_code BIGINT;
ALTER TABLE runs ADD COLUMN failed_step_signal BIGINT;
ALTER TABLE runs ADD COLUMN measured_mem_kernel_peak BIGINT;
ALTER TABLE runs ADD COLUMN measured_mem_cache_peak BIGINT;
ALTER TABLE runs ADD COLUMN measured_oom_kills BIGINT;
ALTER TABLE job_lives ADD COLUMN procs_peak BIGINT;

-- Without the cache that agents saw, accounting's peak of an earlier run would pass for memory that it needed.
UPDATE runs SET (measured_mem_kernel_peak, measured_mem_cache_peak, measured_oom_kills) = (
    SELECT SUM(mem_kernel_peak), SUM(mem_cache_peak), SUM(oom_kills) FROM job_lives AS lives
    WHERE lives.cluster = runs.cluster AND lives.job = runs.job AND last_taken >= runs.started
        AND first_taken <= runs.measured_until
        AND COALESCE(mem_kernel_peak, 0) < 1e15 AND COALESCE(mem_cache_peak, 0) < 1e15 AND COALESCE(oom_kills, 0) < 1e15
) WHERE measured_until IS NOT NULL;

-- The first such run shows since when Slurm's accounting has tracked GPUs.
CREATE INDEX runs_with_gpus ON runs (cluster, started) WHERE tres LIKE '%"gres/gpu%';

CREATE TABLE imports (
    cluster TEXT NOT NULL, number INTEGER NOT NULL, file TEXT NOT NULL, imported BIGINT NOT NULL,
    new_runs BIGINT NOT NULL, first_time BIGINT NOT NULL, last_time BIGINT NOT NULL,
    PRIMARY KEY (cluster, number)
);
CREATE TABLE import_changes (
    cluster TEXT NOT NULL, number INTEGER NOT NULL, batch INTEGER NOT NULL, written TEXT NOT NULL, replaced TEXT NOT NULL,
    PRIMARY KEY (cluster, number, batch)
);

CREATE TABLE node_hosts (
    cluster TEXT NOT NULL, node TEXT NOT NULL, host TEXT NOT NULL, PRIMARY KEY (cluster, node, host)
);

CREATE TABLE sink_positions (
    cluster TEXT NOT NULL, topic TEXT NOT NULL, partition_number INTEGER NOT NULL, topic_id TEXT NOT NULL,
    next_offset BIGINT NOT NULL, resume_offset BIGINT NOT NULL, appended BIGINT NOT NULL,
    PRIMARY KEY (cluster, topic, partition_number)
) $often_updated;

ALTER TABLE clusters ADD COLUMN retention_time BIGINT;
ALTER TABLE clusters ADD COLUMN clock_leaps TEXT;
ALTER TABLE clusters ADD COLUMN upkeep_error TEXT;
UPDATE clusters SET retention_time = (SELECT MAX(last_taken) FROM agent_epochs WHERE cluster = clusters.cluster);

-- PostgreSQL finds old rows by their partition. SQLite finds a sample's job and GPU rows by way of its node row.
$sqlite_only CREATE INDEX node_samples_taken ON node_samples (cluster, taken);
$sqlite_only CREATE INDEX node_rollups_taken ON node_rollups (cluster, taken);
$sqlite_only CREATE INDEX job_rollups_taken ON job_rollups (cluster, taken);
$sqlite_only CREATE INDEX user_rollups_taken ON user_rollups (cluster, taken);

ALTER TABLE clusters ADD COLUMN nodes_seen BIGINT;
CREATE TABLE poller_gaps (
    cluster TEXT NOT NULL, source TEXT NOT NULL, since BIGINT NOT NULL, until BIGINT NOT NULL,
    PRIMARY KEY (cluster, source, since)
);

ALTER TABLE agent_epochs ADD COLUMN clock_seq BIGINT;

ALTER TABLE job_samples ADD COLUMN inside TEXT;
ALTER TABLE runs ADD COLUMN steps TEXT;
ALTER TABLE runs ADD COLUMN steps_omitted BIGINT;
CREATE TABLE job_insides (
    cluster TEXT NOT NULL, job TEXT NOT NULL, node TEXT NOT NULL, since BIGINT NOT NULL, summary TEXT NOT NULL,
    PRIMARY KEY (cluster, job, node, since)
) $often_updated;

ALTER TABLE job_samples ADD COLUMN gpu_power_w DOUBLE PRECISION;
ALTER TABLE job_samples ADD COLUMN gpus_sm_active DOUBLE PRECISION;
ALTER TABLE job_samples ADD COLUMN gpus_tensor_active DOUBLE PRECISION;
ALTER TABLE job_samples ADD COLUMN gpus_mem_active DOUBLE PRECISION;
ALTER TABLE job_lives ADD COLUMN gpu_energy_j DOUBLE PRECISION;
ALTER TABLE job_lives ADD COLUMN gpus_sm_active_sum DOUBLE PRECISION;
ALTER TABLE job_lives ADD COLUMN gpus_sm_active_n INTEGER;
ALTER TABLE job_lives ADD COLUMN gpus_tensor_active_sum DOUBLE PRECISION;
ALTER TABLE job_lives ADD COLUMN gpus_tensor_active_n INTEGER;
ALTER TABLE job_lives ADD COLUMN gpus_mem_active_sum DOUBLE PRECISION;
ALTER TABLE job_lives ADD COLUMN gpus_mem_active_n INTEGER;
ALTER TABLE gpu_samples ADD COLUMN energy_j DOUBLE PRECISION;
ALTER TABLE gpu_samples ADD COLUMN sm_activity DOUBLE PRECISION;
ALTER TABLE gpu_samples ADD COLUMN tensor_activity DOUBLE PRECISION;
ALTER TABLE gpu_samples ADD COLUMN mem_activity DOUBLE PRECISION;
ALTER TABLE gpu_samples ADD COLUMN nvlink_rate DOUBLE PRECISION;
ALTER TABLE gpu_samples ADD COLUMN health TEXT;

ALTER TABLE runs ADD COLUMN work_dir TEXT;
ALTER TABLE runs ADD COLUMN output_file TEXT;
ALTER TABLE runs ADD COLUMN mail_user TEXT;
ALTER TABLE runs ADD COLUMN measured_gpu_energy_j DOUBLE PRECISION;
ALTER TABLE runs ADD COLUMN measured_since BIGINT;
ALTER TABLE runs ADD COLUMN measured_gpus_used DOUBLE PRECISION;
UPDATE runs SET measured_gpus_used = (
    SELECT CASE WHEN COUNT(*) = runs.measured_nodes THEN SUM(gpu_s * 1000 * (samples - 1) / samples / (last_taken - first_taken)) END
    FROM job_lives AS lives WHERE lives.cluster = runs.cluster AND lives.job = runs.job AND last_taken >= runs.started
        AND first_taken <= runs.measured_until AND last_taken > first_taken AND (gpu_s = 0 OR gpu_s BETWEEN 1e-6 AND 1e15)
) WHERE measured_gpu_s IS NOT NULL;

-- These find finished runs for people. The few that have not ended are all read, and change often.
CREATE INDEX runs_by_user ON runs (cluster, $owner, ended) WHERE ended IS NOT NULL;
CREATE INDEX runs_by_account ON runs (cluster, account, ended) WHERE ended IS NOT NULL;
CREATE INDEX runs_by_state ON runs (cluster, state, ended) WHERE ended IS NOT NULL;
CREATE INDEX runs_by_queue ON runs (cluster, $queue_start, ended) WHERE ended IS NOT NULL;
CREATE INDEX runs_by_name ON runs (cluster, $name_start, ended) WHERE ended IS NOT NULL;
CREATE INDEX runs_by_cpu_waste ON runs (cluster, $cpu_waste, ended) WHERE ended IS NOT NULL;
CREATE INDEX runs_by_gpu_waste ON runs (cluster, $gpu_waste, ended) WHERE ended IS NOT NULL;
CREATE INDEX runs_over_a_day ON runs (cluster, started, ended) WHERE ended - started > 86400000;
$postgresql_only CREATE INDEX runs_by_node ON runs USING gin ($node_names jsonb_path_ops) WHERE ended IS NOT NULL;

CREATE TABLE capacities (
    cluster TEXT NOT NULL, queue TEXT NOT NULL, since BIGINT NOT NULL, until BIGINT,
    nodes BIGINT, cpus BIGINT, gpus BIGINT, cpus_available BIGINT, gpus_available BIGINT,
    PRIMARY KEY (cluster, queue, since)
);
CREATE INDEX capacities_until ON capacities (cluster, until);

CREATE TABLE forgotten_users (
    cluster TEXT NOT NULL, digest TEXT NOT NULL, alias TEXT NOT NULL, until BIGINT NOT NULL, PRIMARY KEY (cluster, digest)
);

ALTER TABLE node_samples ADD COLUMN extra TEXT;

CREATE VIEW node_means AS SELECT cluster, node, $time_of taken $in_ms AS time, taken, samples,
    cpus, gpus, mem_total, mem_used_peak, oom_kills,
    cpu_busy_sum / NULLIF(cpu_busy_n, 0) AS cpu_busy,
    cpu_iowait_sum / NULLIF(cpu_iowait_n, 0) AS cpu_iowait,
    load1_sum / NULLIF(load1_n, 0) AS load1,
    mem_used_sum / NULLIF(mem_used_n, 0) AS mem_used,
    swap_used_sum / NULLIF(swap_used_n, 0) AS swap_used,
    power_w_sum / NULLIF(power_w_n, 0) AS power_w,
    gpu_util_sum / NULLIF(gpu_util_n, 0) AS gpu_util,
    gpu_mem_sum / NULLIF(gpu_mem_n, 0) AS gpu_mem,
    gpu_power_w_sum / NULLIF(gpu_power_w_n, 0) AS gpu_power_w,
    net_read_rate_sum / NULLIF(net_read_rate_n, 0) AS net_read_rate,
    net_write_rate_sum / NULLIF(net_write_rate_n, 0) AS net_write_rate,
    disk_read_rate_sum / NULLIF(disk_read_rate_n, 0) AS disk_read_rate,
    disk_write_rate_sum / NULLIF(disk_write_rate_n, 0) AS disk_write_rate,
    infiniband_read_rate_sum / NULLIF(infiniband_read_rate_n, 0) AS infiniband_read_rate,
    infiniband_write_rate_sum / NULLIF(infiniband_write_rate_n, 0) AS infiniband_write_rate,
    lustre_read_rate_sum / NULLIF(lustre_read_rate_n, 0) AS lustre_read_rate,
    lustre_write_rate_sum / NULLIF(lustre_write_rate_n, 0) AS lustre_write_rate,
    nfs_read_rate_sum / NULLIF(nfs_read_rate_n, 0) AS nfs_read_rate,
    nfs_write_rate_sum / NULLIF(nfs_write_rate_n, 0) AS nfs_write_rate
FROM node_rollups;
CREATE VIEW job_means AS SELECT cluster, job, node, since, $time_of taken $in_ms AS time, taken, samples,
    cpus, mem_peak, mem_limit,
    cpus_used_sum / NULLIF(cpus_used_n, 0) AS cpus_used,
    mem_sum / NULLIF(mem_n, 0) AS mem,
    mem_cache_sum / NULLIF(mem_cache_n, 0) AS mem_cache,
    mem_swap_sum / NULLIF(mem_swap_n, 0) AS mem_swap,
    io_read_rate_sum / NULLIF(io_read_rate_n, 0) AS io_read_rate,
    io_write_rate_sum / NULLIF(io_write_rate_n, 0) AS io_write_rate,
    gpus_used_sum / NULLIF(gpus_used_n, 0) AS gpus_used,
    gpu_mem_sum / NULLIF(gpu_mem_n, 0) AS gpu_mem,
    power_w_sum / NULLIF(power_w_n, 0) AS power_w
FROM job_rollups;
CREATE VIEW user_means AS SELECT cluster, user_name, $time_of taken $in_ms AS time, taken,
    cpu_s / 60 AS cpus_used, mem_byte_s / 60 AS mem, gpu_s / 60 AS gpus_used, energy_j / 60 AS power_w
FROM user_rollups;
CREATE VIEW run_times AS SELECT cluster, job, submitted, started, ended,
    $time_of NULLIF(submitted, 0) $in_ms AS submit_time, $time_of NULLIF(started, 0) $in_ms AS start_time,
    $time_of ended $in_ms AS end_time, display_id, name, user_name, account, queue, qos, state, exit_code,
    cpus, mem, gpus, time_used, cpu_s, measured_cpu_s, measured_mem_peak
FROM runs;
CREATE VIEW run_nodes AS SELECT cluster, job, submitted, started, ended,
    $time_of NULLIF(started, 0) $in_ms AS start_time, $time_of ended $in_ms AS end_time, user_name, state, $held_node AS node
FROM runs, $each_held AS held;
CREATE TABLE pending_runs (cluster TEXT NOT NULL, job TEXT NOT NULL, PRIMARY KEY (cluster, job));
