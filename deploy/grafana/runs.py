"""The table of job runs that the user and job dashboards share."""

from deploy.grafana.parts import Json, link, table
from nodetide_consumers.model.plausible import FIGURE_COLUMNS_SQL
from nodetide_consumers.model.run_figures import elapsed_sql, mean_cpus_sql, peak_memory_sql

_MEAN_CPUS = mean_cpus_sql(elapsed_sql("ended"))
_PEAK_MEMORY = peak_memory_sql("GREATEST")
_HIDDEN = {"custom.hidden": True}
_TO_JOB = link("job", "var-job=${__data.fields.id}&from=${__data.fields.since}&to=${__data.fields.until}")


def runs_table(title: str, where: str, height: int = 9) -> Json:
    query = f"""
        SELECT COALESCE(display_id, job) AS "Job", name AS "Name", user_name AS "User", state AS "State",
          queue AS "Queue", to_timestamp(started / 1000.0) AS "Started", to_timestamp(ended / 1000.0) AS "Ended",
          nodes AS "Nodes", cpus AS "CPUs", gpus AS "GPUs",
          {_MEAN_CPUS} / NULLIF(cpus, 0) AS "CPU efficiency",
          mem AS "Memory allocated", {_PEAK_MEMORY} AS "Memory peak",
          job AS id, (started - 60000)::text AS since, COALESCE((ended + 60000)::text, 'now') AS until
        FROM (SELECT job, display_id, name, user_name, queue, {FIGURE_COLUMNS_SQL}
          FROM runs WHERE cluster = ${{cluster:sqlstring}} AND started > 0 AND {where}) AS runs
        ORDER BY started DESC LIMIT 200
    """
    columns: dict[str, Json] = {
        "Job": {"links": _TO_JOB},
        "CPU efficiency": {"unit": "percentunit", "decimals": 0},
        "Memory allocated": {"unit": "bytes"},
        "Memory peak": {"unit": "bytes"},
        **dict.fromkeys(("id", "since", "until"), _HIDDEN),
    }
    return table(title, query, columns, height)
