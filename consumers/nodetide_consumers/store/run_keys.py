"""The expressions by which `runs` is indexed. A query uses such an index only if it has the very same expression."""

from nodetide_consumers.model.plausible import is_billable_sql
from nodetide_consumers.model.run_figures import MEAN_GPUS_SQL, elapsed_sql, wasted_cpu_s_sql

OWNER = "COALESCE(user_name, CAST(uid AS TEXT))"
"""The user that a run or a job sample counts for."""
# PostgreSQL refuses a row whose entry in an index is over a third of a page.
INDEXED_CHARACTERS = 100
# PostgreSQL cannot read JSON that has NUL in it.
NODE_NAMES = r"jsonb_path_query_array(CAST(replace(allocations, '\u0000', '\ufffd') AS jsonb), '$[*].node')"


def start_of(column: str, bytewise: str) -> str:
    return f"(substr({column}, 1, {INDEXED_CHARACTERS}) {bytewise})"


def waste_keys(stopped: str) -> dict[str, str]:
    """Return SQL for the wasted CPU and GPU seconds, which is least where they are unknown."""
    seconds, counts = elapsed_sql(stopped), f"started > 0 AND {is_billable_sql(stopped)}"
    wasted = {
        "cpu_waste": f"CASE WHEN {counts} THEN {wasted_cpu_s_sql(seconds)} END",
        "gpu_waste": f"CASE WHEN {counts} AND gpus > 0 THEN (gpus - {MEAN_GPUS_SQL}) * ({seconds} + 1e-9) END",
    }
    return {name: f"(COALESCE({sql}, -1e30))" for name, sql in wasted.items()}


def index_terms(bytewise: str) -> dict[str, str]:
    """Return what the migrations' `$names` stand for. After a change to one, a new migration must index it again."""
    starts = {f"{column}_start": start_of(column, bytewise) for column in ("name", "queue")}
    return {"owner": f"({OWNER})", "node_names": NODE_NAMES, **starts, **waste_keys("ended")}
