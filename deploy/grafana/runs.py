"""The table of job runs that the user and job dashboards share."""

from deploy.grafana.parts import Json, link, table

_HIDDEN = {"custom.hidden": True}
_TO_JOB = link("job", "var-job=${__data.fields.id}&from=${__data.fields.since}&to=${__data.fields.until}")


def runs_table(title: str, where: str, height: int = 9) -> Json:
    query = f"""
        SELECT COALESCE(display_id, job) AS "Job", name AS "Name", user_name AS "User", state AS "State",
          queue AS "Queue", to_timestamp(started / 1000.0) AS "Started", to_timestamp(ended / 1000.0) AS "Ended",
          nodes AS "Nodes", cpus AS "CPUs", gpus AS "GPUs",
          COALESCE(
            CASE WHEN source = 'accounting' THEN cpu_s * 1000 / NULLIF(ended - started - paused, 0) END,
            CASE WHEN measured_nodes >= nodes
              THEN measured_cpu_s * 1000 / NULLIF(measured_until - started - paused, 0) END
          ) / NULLIF(cpus, 0) AS "CPU efficiency",
          mem AS "Memory allocated", COALESCE(measured_mem_peak, mem_peak) AS "Memory peak",
          job AS id, (started - 60000)::text AS since, COALESCE((ended + 60000)::text, 'now') AS until
        FROM runs, LATERAL (SELECT COALESCE(time_suspended, 0) * 1000 AS paused) AS suspension
        WHERE cluster = ${{cluster:sqlstring}} AND started > 0 AND {where}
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
