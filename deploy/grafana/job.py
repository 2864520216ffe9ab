"""One job, from PostgreSQL, since jobs have no series in Prometheus by default."""

from deploy.grafana.parts import POSTGRES, Json, dashboard, plot, query_variable, source_variable, sql, table
from deploy.grafana.runs import runs_table

_CLUSTER = "cluster = ${cluster:sqlstring}"
_JOB = f"{_CLUSTER} AND job = ${{id:sqlstring}}"
# The five-minute roll-ups stand in where raw rows have expired, and in a view too wide to show more.
_RAW_SINCE = (
    "(SELECT CASE WHEN $__interval_ms >= 300000 THEN $__to ELSE COALESCE(MAX(raw_since), 0) END"
    f" FROM clusters WHERE {_CLUSTER})"
)
_MEANS = ("cpus_used", "mem", "mem_cache", "gpus_used", "gpu_mem", "io_read_rate", "io_write_rate")

# Each node's mean in each step. A step spans two samples, so that no node is missing from a sum.
_BY_NODE = f"""
WITH points AS (
  SELECT node, taken, interval_s, mem_limit, {", ".join(_MEANS)} FROM job_samples
  WHERE {_JOB} AND taken BETWEEN $__from AND $__to AND taken >= {_RAW_SINCE}
  UNION ALL
  SELECT node, taken, NULL, mem_limit, {", ".join(f"{name}_sum / NULLIF({name}_n, 0)" for name in _MEANS)}
  FROM job_rollups WHERE {_JOB} AND taken BETWEEN $__from AND $__to AND taken < {_RAW_SINCE}
), step AS (
  SELECT GREATEST($__interval_ms, MAX(interval_s) * 2000)::bigint AS ms FROM points
), by_node AS (
  SELECT node, taken / ms * ms AS moment, MAX(mem_limit) AS mem_limit,
    {", ".join(f"AVG({name}) AS {name}" for name in _MEANS)}
  FROM points, step GROUP BY 1, 2
)
"""


def _allocated(column: str) -> str:
    then = "started <= moment AND (ended IS NULL OR ended >= moment)"
    return f"(SELECT MAX({column}) FROM runs WHERE {_JOB} AND started > 0 AND {then})"


def _plot(title: str, unit: str, **lines: str) -> Json:
    columns = ", ".join(f'{expression} AS "{name}"' for name, expression in lines.items())
    query = f"{_BY_NODE}SELECT to_timestamp(moment / 1000.0) AS time, {columns} FROM by_node GROUP BY moment ORDER BY 1"
    return plot(title, unit, sql(query))


_NODES = f"""{_BY_NODE}SELECT node AS "Node", AVG(cpus_used) AS "CPUs used", AVG(mem) AS "Mean memory",
  MAX(mem_limit) AS "Memory limit", AVG(gpus_used) AS "GPUs used"
FROM by_node GROUP BY node ORDER BY 2 LIMIT 200
"""

_FINDINGS = f"""
    SELECT to_timestamp(opened / 1000.0) AS "Opened", to_timestamp(resolved / 1000.0) AS "Resolved",
      severity AS "Severity", summary AS "Finding"
    FROM findings JOIN finding_subjects AS subject USING (cluster, id, opened)
    WHERE {_CLUSTER} AND subject.kind = 'job' AND subject.name = ${{id:sqlstring}}
    ORDER BY opened DESC LIMIT 100
"""

# People type `21_3` for an array's task, but agents know it by its own number.
_CANONICAL_ID = (
    f"SELECT COALESCE((SELECT job FROM runs WHERE {_CLUSTER} AND display_id = ${{job:sqlstring}}"
    " ORDER BY started DESC LIMIT 1), ${job:sqlstring})"
)

DASHBOARD = dashboard(
    "job",
    [
        source_variable(POSTGRES),
        query_variable("cluster", POSTGRES, "SELECT cluster FROM clusters"),
        {"type": "textbox", "name": "job", "query": ""},
        query_variable("id", POSTGRES, _CANONICAL_ID, hide=2, skipUrlSync=True),
    ],
    [runs_table("Runs of this job: click one to see its period", "job = ${id:sqlstring}", height=5)],
    [
        _plot("CPUs", "short", allocated=_allocated("cpus"), used="SUM(cpus_used)"),
        _plot("Memory", "bytes", allocated=_allocated("mem"), used="SUM(mem)", cache="SUM(mem_cache)"),
        _plot("GPUs", "short", allocated=_allocated("gpus"), used="SUM(gpus_used)"),
    ],
    [
        _plot("CPUs used on a node", "short", most="MAX(cpus_used)", mean="AVG(cpus_used)", least="MIN(cpus_used)"),
        _plot("GPU memory", "bytes", held="SUM(gpu_mem)"),
        _plot("I/O", "Bps", read="SUM(io_read_rate)", written="SUM(io_write_rate)"),
        _plot("Nodes", "short", allocated=_allocated("nodes"), reporting="COUNT(*)"),
    ],
    [
        table("Nodes, least busy first", _NODES, {"Mean memory": {"unit": "bytes"}, "Memory limit": {"unit": "bytes"}}),
        table("Findings", _FINDINGS),
    ],
)
