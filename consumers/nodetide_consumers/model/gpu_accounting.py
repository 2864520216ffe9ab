"""How many GPUs a stored run held, as SQL. By default Slurm's accounting does not track them, and so lists none."""

_LISTS_GPUS = """tres LIKE '%"gres/gpu%'"""
# The jobs that ended just before the first one with a GPU were very likely tracked too.
_GRACE_MS = 86_400_000

TRACKED_SINCE_SQL = f"SELECT MIN(started) - {_GRACE_MS} FROM runs WHERE cluster = ? AND {_LISTS_GPUS} AND started > 0"
HAS_NO_GPUS_SQL = "SELECT MAX(gpus) = 0 FROM node_states WHERE cluster = ? AND until IS NULL"


def gpus_held_sql(tracked_since: int | None, has_no_gpus: bool) -> str:
    """The arguments are what the two queries above gave. The result is NULL where the number is unknown."""
    if has_no_gpus:
        return "COALESCE(gpus, 0)"
    is_tracked = "false" if tracked_since is None else f"tres IS NOT NULL AND ended >= {tracked_since:d}"
    return f"COALESCE(gpus, CASE WHEN scheduler <> 'slurm' OR {is_tracked} THEN 0 END)"
