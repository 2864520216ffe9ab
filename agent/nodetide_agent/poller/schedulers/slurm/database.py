"""Finished runs straight from slurmdbd's MySQL or MariaDB tables, which are only read."""

import contextlib
import importlib.util
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from nodetide_agent.poller.schedulers.common.records import convert_each, skip_damaged
from nodetide_agent.poller.schedulers.errors import SchedulerError, TimedOut
from nodetide_agent.poller.schedulers.slurm import jobs, values
from nodetide_agent.poller.schedulers.slurm.paths import set_paths
from nodetide_agent.poller.schedulers.slurm.privacy import user_name
from nodetide_agent.poller.schedulers.slurm.resources import Resources, counted_tres
from nodetide_agent.poller.schedulers.slurm.runs import Step, settle_run
from nodetide_agent.poller.schedulers.slurm.sacct_rows import canceller_name
from nodetide_runtime.secrets import read_secret
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.scheduler import Job
from nodetide_schemas.settings import Settings

RunQuery = Callable[..., list[dict[str, Any]]]

_JOB_TABLE = "_job_table"
_JOB_COLUMNS = (
    *("job_db_inx", "id_job", "id_array_job", "id_array_task", "array_task_str", "het_job_id", "het_job_offset"),
    *("job_name", "id_user", "id_group", "account", "partition", "state", "exit_code", "kill_requid", "nodelist"),
    *("time_submit", "time_eligible", "time_start", "time_end", "time_suspended", "timelimit", "tres_req"),
    *("tres_alloc", "admin_comment", "failed_node", "restart_cnt", "array_max_tasks", "work_dir", "std_out"),
)
_STEP_COLUMNS = (
    *("job_db_inx", "id_step", "step_het_comp", "state", "exit_code", "time_start", "time_end", "user_sec"),
    *("user_usec", "sys_sec", "sys_usec", "tres_usage_in_max", "tres_usage_in_tot", "task_cnt", "step_name"),
)
_STEP_NAMES = {-4: "extern", -5: "batch", -6: "interactive"}
_FLAG_STATES = {8192: "resized", 1024: "requeued", 2048: "requeued", 4096: "requeued", 524_288: "cancelled"}
_CPU_TRES_ID, _MEMORY_TRES_ID = 1, 2
_LOST_CONNECTION = 2013


class AccountingDatabase:
    def __init__(self, settings: Settings) -> None:
        if importlib.util.find_spec("pymysql") is None:
            raise NodetideError("slurm.database needs the MySQL driver: pip install 'nodetide[mysql]'")
        self._settings = settings
        self._connection_options()  # a wrong URL stops the poller at once

    def finished_runs(self, since_s: int, until_s: int) -> list[Job]:
        with self._connected() as query:
            cluster = self._cluster(query)
            job_table, step_table, assoc_table = (
                _quoted(f"{cluster}_{name}_table") for name in ("job", "step", "assoc")
            )
            present = {column["Field"] for column in query(f"SHOW COLUMNS FROM {job_table}")}
            job_columns = ", ".join(f"j.`{column}`" for column in _JOB_COLUMNS if column in present)
            step_columns = ", ".join(f"s.`{column}`" for column in _STEP_COLUMNS)
            ended = "j.deleted = 0 AND j.time_end BETWEEN %s AND %s"
            period = (max(since_s, 1), until_s)
            tres_names = {
                row["id"]: f"{row['type']}/{row['name']}" if row["name"] else row["type"]
                for row in query("SELECT id, type, name FROM tres_table")
            }
            job_rows = query(
                f"SELECT {job_columns}, a.`user`, a.acct, q.name AS qos FROM {job_table} j "
                f"LEFT JOIN {assoc_table} a ON a.id_assoc = j.id_assoc LEFT JOIN qos_table q ON q.id = j.id_qos "
                f"WHERE {ended}",
                period,
            )
            step_rows = query(
                f"SELECT {step_columns} FROM {job_table} j JOIN {step_table} s ON s.job_db_inx = j.job_db_inx "
                f"WHERE {ended} AND s.deleted = 0",
                period,
            )
        steps = defaultdict(list)
        for row in step_rows:
            steps[row["job_db_inx"]].append(step_of_row(row))
        runs = convert_each(enumerate(job_rows), lambda row: run_of_row(row, steps[row["job_db_inx"]], tres_names))
        return [job for job in skip_damaged(job_table, runs) if job.end]

    def _connection_options(self) -> dict[str, Any]:
        slurm = self._settings.slurm
        try:
            url = urlsplit(slurm.database or "")
            port = url.port or 3306
        except ValueError:
            url, port = urlsplit(""), 0
        options = {name: found[-1] for name, found in parse_qs(url.query).items()}
        if url.scheme not in ("mysql", "mariadb") or options.keys() - {"unix_socket", "ssl_ca"}:
            raise NodetideError(
                "slurm.database must be mysql://USER@HOST:PORT/DATABASE, with ?unix_socket=PATH or ?ssl_ca=FILE at most"
            )
        password = slurm.database_password or unquote(url.password or "")
        return {
            "host": url.hostname or "localhost",
            "port": port,
            "user": unquote(url.username or "") or None,
            "password": read_secret("slurm.database_password", password, slurm.database_password_file) or "",
            "database": unquote(url.path.strip("/")) or "slurm_acct_db",
            **options,
            **({"ssl_verify_cert": True, "ssl_verify_identity": True} if "ssl_ca" in options else {}),
        }

    @contextlib.contextmanager
    def _connected(self) -> Iterator[RunQuery]:
        import pymysql

        options = self._connection_options()
        timeout = self._settings.poll.timeout
        where = f"Slurm's database at {options.get('unix_socket') or options['host']}"
        connected = False
        try:
            connection = pymysql.connect(**options, connect_timeout=timeout, read_timeout=timeout, charset="utf8mb4")
            with connection, connection.cursor(pymysql.cursors.DictCursor) as cursor:
                connected = True

                def query(sql: str, parameters: tuple[int, ...] | None = None) -> list[dict[str, Any]]:
                    cursor.execute(sql, parameters)
                    return list(cursor.fetchall())

                query("START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT")
                yield query
        except (pymysql.MySQLError, OSError) as error:
            if connected and error.args[:1] == (_LOST_CONNECTION,):
                raise TimedOut(f"{where} did not answer within {timeout:g} s (poll.timeout)") from None
            raise SchedulerError(f"{where}: {error.args[-1] if error.args else error}") from None

    def _cluster(self, query: RunQuery) -> str:
        tables = [name for row in query("SHOW TABLES") for name in row.values()]
        clusters = [name.removesuffix(_JOB_TABLE) for name in tables if name.endswith(_JOB_TABLE)]
        named = self._settings.slurm.database_cluster
        if not named and len(clusters) == 1:
            return str(clusters[0])
        if (cluster := (named or self._settings.cluster).lower()) in clusters:
            return cluster
        if not clusters:
            raise SchedulerError("slurm.database holds no job table that this user may read")
        raise SchedulerError(f"set slurm.database_cluster to one of the database's clusters: {', '.join(clusters)}")


def _quoted(table: str) -> str:
    return "`" + table.replace("`", "``") + "`"


def _state(number: int) -> str:
    flagged = (state for flag, state in _FLAG_STATES.items() if number & flag)
    base = number & 0xFF
    return next(flagged, jobs.BASE_STATES[base] if base < len(jobs.BASE_STATES) else "unknown")


def _counts(tres: str | None) -> dict[int, int]:
    pairs = (entry.partition("=") for entry in (tres or "").split(","))
    return {int(tres_id): int(amount) for tres_id, _, amount in pairs if tres_id.isdecimal() and amount.isdecimal()}


def _resources(tres: str | None, names: Mapping[int, str]) -> Resources:
    """Ids above 1000 differ from site to site, so each is looked up."""
    return counted_tres((names[tres_id], amount) for tres_id, amount in _counts(tres).items() if tres_id in names)


def _used(tres_id: int, tres: str | None) -> int | None:
    amount = _counts(tres).get(tres_id)
    return amount if amount and amount < 2**63 else None


def step_of_row(row: Mapping[str, Any]) -> Step:
    name = _STEP_NAMES.get(row["id_step"], str(row["id_step"]))
    return Step(
        name=name if row["step_het_comp"] >= values.NO_VALUE else f"{name}+{row['step_het_comp']}",
        state=_state(row["state"]),
        start=values.epoch_ms(row["time_start"]),
        end=values.epoch_ms(row["time_end"]),
        exit=values.exit_of_status(row["exit_code"]),
        tasks=row["task_cnt"],
        title=row["step_name"],
        cpu_s=row["user_sec"] + row["sys_sec"] + (row["user_usec"] + row["sys_usec"]) / 1e6,
        gathered_cpu_s=(_used(_CPU_TRES_ID, row["tres_usage_in_tot"]) or 0) // 1000,
        mem_total=_used(_MEMORY_TRES_ID, row["tres_usage_in_tot"]),
        mem_task=_used(_MEMORY_TRES_ID, row["tres_usage_in_max"]),
    )


def run_of_row(row: Mapping[str, Any], steps: list[Step], tres_names: Mapping[int, str]) -> Job:
    node_list = values.text(row["nodelist"])
    job = Job(
        id=str(row["id_job"]),
        name=row["job_name"],
        user=row["user"] or user_name(row["id_user"]),
        uid=row["id_user"],
        gid=row["id_group"],
        account=row["account"] or row["acct"] or None,
        qos=row["qos"] or None,
        queues=jobs.queue_list(row["partition"]),
        state=_state(row["state"]),
        submit=values.epoch_ms(row["time_submit"]),
        eligible=values.epoch_ms(row["time_eligible"]),
        start=values.epoch_ms(row["time_start"]) if node_list else None,
        end=values.epoch_ms(row["time_end"]),
        time_limit=values.minutes(row["timelimit"]),
        time_suspended=float(row["time_suspended"]),
        restarts=row.get("restart_cnt") or None,
        node_list=node_list,
        failed_node=row.get("failed_node") or None,
        admin_comment=row["admin_comment"] or None,
    )
    job.exit_code, job.signal, _ = values.exit_of_status(row["exit_code"])
    if row["kill_requid"] is not None:
        job.cancelled_by = canceller_name(row["kill_requid"], job, user_name)
    if row["id_array_task"] < values.NO_VALUE:
        jobs.set_array(job, str(row["id_array_job"]), str(row["id_array_task"]))
    elif row["array_task_str"]:
        jobs.set_array(job, str(row["id_array_job"]), row["array_task_str"])
        if job.count > 1 and row["array_max_tasks"]:
            job.display_id = f"{job.display_id}"[:-1] + f"%{row['array_max_tasks']}]"
    elif row["het_job_id"]:
        jobs.set_heterogeneous(job, str(row["het_job_id"]), row["het_job_offset"])
    set_paths(job, row.get("work_dir"), row.get("std_out"))
    settle_run(job, _resources(row["tres_alloc"], tres_names), _resources(row["tres_req"], tres_names), steps)
    return job
