"""Reading a list of jobs that is gigabytes of JSON, a slice at a time."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import msgspec

from nodetide_agent.poller.schedulers.common.json_slices import SlicedList
from nodetide_agent.poller.schedulers.common.records import convert_each, readable
from nodetide_agent.poller.schedulers.errors import UnreadableOutput
from nodetide_agent.poller.schedulers.formats import BadRow
from nodetide_agent.poller.schedulers.slurm.json_decoding import convert_records, decode_mended
from nodetide_agent.poller.schedulers.slurm.json_jobs import JsonJob, job_of_json
from nodetide_agent.poller.schedulers.slurm.json_values import Envelope
from nodetide_schemas.scheduler import Job

JOBS_OPENING = re.compile(rb'"jobs"\s*:\s*\[(?=\s*\{\s*("\w+"))')


class _JobsAnswer(Envelope):
    jobs: list[msgspec.Raw] | None = None


_decode_jobs = msgspec.json.Decoder(list[JsonJob]).decode
_split_records = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_answer = msgspec.json.Decoder(_JobsAnswer).decode


def read_jobs(chunks: Iterable[bytes], now_s: int | None = None) -> tuple[list[Job], Envelope]:
    """Return the jobs and the envelope of a whole answer, or raise SchedulerError or ValueError."""
    jobs: list[Job | BadRow] = []
    convert = partial(job_of_json, now_s=now_s)
    listed = SlicedList(JOBS_OPENING)
    for some in listed.slices(chunks, partial(_read_slice, convert=convert)):
        jobs += some
    answer = decode_mended(_decode_answer, listed.rest)
    answer.raise_problem()
    if answer.jobs is None:
        raise UnreadableOutput("the answer holds no list of jobs")
    return readable("slurmrestd", [*jobs, *convert_records(answer.jobs, JsonJob, convert)]), answer


def split_records(data: bytes) -> list[msgspec.Raw]:
    return decode_mended(_split_records, data)


def _read_slice(data: bytes, convert: Callable[[JsonJob], Job]) -> Iterator[Job | BadRow]:
    """Decode a list of jobs in one call, which is fastest. Only if that fails are they decoded one by one."""
    try:
        return convert_each(enumerate(_decode_jobs(data)), convert)
    except (UnicodeDecodeError, msgspec.DecodeError):
        return convert_records(split_records(data), JsonJob, convert)
