"""A finished run as a row of the BI table."""

from datetime import datetime, tzinfo
from typing import NamedTuple

from nodetide_consumers.store.target import job_number
from nodetide_schemas.scheduler import Job

UNSIGNED_MAX = 2**32 - 1
"""Also what Slurm writes for a job with no time limit."""

_MIB = 2**20
_LAST_SECOND = 253_402_128_000  # late in the year 9999, in every zone

DEFINITION = """
    bi_job_index INT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    id_job INT UNSIGNED NOT NULL, account TINYTEXT NOT NULL, `user` VARCHAR(127) NOT NULL,
    `partition` TINYTEXT NOT NULL, nodelist TEXT NOT NULL, job_name TINYTEXT NOT NULL,
    cluster VARCHAR(50) NOT NULL, qos VARCHAR(255) NOT NULL,
    time_submit DATETIME NOT NULL, time_start DATETIME NOT NULL, time_end DATETIME NOT NULL, gpu INT NOT NULL,
    cpus_req INT UNSIGNED NOT NULL, mem_req INT UNSIGNED NOT NULL, nodes_req INT UNSIGNED NOT NULL,
    cpus_alloc INT UNSIGNED NOT NULL, mem_alloc INT UNSIGNED NOT NULL, nodes_alloc INT UNSIGNED NOT NULL,
    timelimit INT UNSIGNED NOT NULL, time_used BIGINT UNSIGNED NOT NULL, time_wait BIGINT UNSIGNED NOT NULL,
    record_time TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP,
    INDEX (time_submit), INDEX (time_start), INDEX (time_end), INDEX (time_used), INDEX (time_wait), INDEX (`user`)
"""


class BiRow(NamedTuple):
    """The first three fields and the cluster identify a run."""

    id_job: int
    time_submit: datetime
    time_start: datetime
    time_end: datetime
    cluster: str
    account: str
    user: str
    partition: str
    nodelist: str
    job_name: str
    qos: str
    gpu: int
    cpus_req: int
    mem_req: int
    nodes_req: int
    cpus_alloc: int
    mem_alloc: int
    nodes_alloc: int
    timelimit: int
    time_used: int
    time_wait: int


class TextColumn(NamedTuple):
    """What a text column can hold. An old table may have fewer characters than a job's name."""

    characters: int
    octets: int
    charset: str

    def fit(self, text: str) -> str:
        if self.charset in ("utf8", "utf8mb3"):
            text = "".join(character if character <= "\uffff" else "\ufffd" for character in text)
        elif self.charset != "utf8mb4":
            text = text.encode("ascii", errors="replace").decode()
        return text[: self.characters].encode()[: self.octets].decode(errors="ignore")


def bi_row(job: Job, cluster: str, zone: tzinfo | None, texts: dict[str, TextColumn]) -> BiRow | None:
    """Return the row of a run that started, or None if its id is no number. Every column is NOT NULL."""
    if (number := job_number(job.id, UNSIGNED_MAX)) is None:
        return None
    start = (job.start or 0) // 1000
    submit, end = (job.submit or 0) // 1000 or start, (job.end or 0) // 1000 or start

    def local(time: int) -> datetime:
        return datetime.fromtimestamp(min(time, _LAST_SECOND), zone).replace(tzinfo=None)

    return BiRow(
        id_job=number,
        time_submit=local(submit),
        time_start=local(start),
        time_end=local(end),
        cluster=texts["cluster"].fit(cluster),
        account=texts["account"].fit(job.account or ""),
        user=texts["user"].fit(job.user or ""),
        partition=texts["partition"].fit(",".join(job.queues)),
        nodelist=texts["nodelist"].fit(job.node_list or ",".join(allocation.node for allocation in job.allocations)),
        job_name=texts["job_name"].fit(job.name or ""),
        qos=texts["qos"].fit(job.qos or ""),
        gpu=min(job.gpus or 0, 2**31 - 1),
        cpus_req=_unsigned(job.cpus_req),
        mem_req=_unsigned(job.mem_req, _MIB),
        nodes_req=_unsigned(job.nodes_req),
        cpus_alloc=_unsigned(job.cpus),
        mem_alloc=_unsigned(job.mem, _MIB),
        nodes_alloc=_unsigned(job.nodes),
        timelimit=UNSIGNED_MAX if job.time_limit is None else _unsigned(job.time_limit, 60),
        time_used=max(0, end - start),
        time_wait=max(0, start - submit),
    )


def _unsigned(value: float | None, unit: int = 1) -> int:
    return min(int((value or 0) // unit), UNSIGNED_MAX)
