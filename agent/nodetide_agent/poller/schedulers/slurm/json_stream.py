"""Reading a list of jobs that is gigabytes of JSON, a slice at a time."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import msgspec

from nodetide_agent.poller.schedulers.common.records import convert_each, readable
from nodetide_agent.poller.schedulers.errors import UnreadableOutput
from nodetide_agent.poller.schedulers.formats import BadRow
from nodetide_agent.poller.schedulers.slurm.json_decoding import convert_records, decode_mended
from nodetide_agent.poller.schedulers.slurm.json_jobs import JsonJob, job_of_json
from nodetide_agent.poller.schedulers.slurm.json_values import Envelope
from nodetide_schemas.scheduler import Job

# Small enough to stay in the processor's cache between being received and being decoded.
_SLICE_BYTES = 256 << 10
_OPENING = re.compile(rb'"jobs"\s*:\s*\[(?=\s*\{\s*("\w+"))')
_BETWEEN_RECORDS = re.compile(rb"\}\s*(,)\s*\{\s*\Z")


class _JobsAnswer(Envelope):
    jobs: list[msgspec.Raw] | None = None


_decode_jobs = msgspec.json.Decoder(list[JsonJob]).decode
_split_records = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_answer = msgspec.json.Decoder(_JobsAnswer).decode


def read_jobs(chunks: Iterable[bytes], now_s: int | None = None) -> tuple[list[Job], Envelope]:
    """Return the jobs and the envelope of a whole answer, or raise SchedulerError or ValueError.

    Slices end where a record's first key follows `},{`. A string cannot imitate that, since its quotes are escaped.
    """
    jobs: list[Job | BadRow] = []
    convert = partial(job_of_json, now_s=now_s)
    head = first_key = b""
    waiting: list[bytes] = []
    size, enough = 0, _SLICE_BYTES
    for chunk in chunks:
        waiting.append(chunk)
        size += len(chunk)
        if size < enough:
            continue
        data = b"".join(waiting)
        if not head and (opening := _OPENING.search(data)):
            head, first_key = data[: opening.end() - 1], opening[1]
            data = data[opening.end() - 1 :]
        # From here on, `data` starts with the bracket that opens the list.
        if head and (comma := _last_boundary(data, first_key)):
            try:
                jobs += _read_slice(b"".join((memoryview(data)[:comma], b"]")), convert)
            except msgspec.DecodeError:
                pass  # that was inside a record, or the answer is damaged and the end will show it
            else:
                data = b"[" + data[comma + 1 :]
        waiting, size = [data], len(data)
        enough = max(_SLICE_BYTES, 2 * size)
    answer = decode_mended(_decode_answer, b"".join((head, *waiting)))
    answer.raise_problem()
    if answer.jobs is None:
        raise UnreadableOutput("the answer holds no list of jobs")
    return readable("slurmrestd", [*jobs, *convert_records(answer.jobs, JsonJob, convert)]), answer


def _read_slice(data: bytes, convert: Callable[[JsonJob], Job]) -> Iterator[Job | BadRow]:
    """Decode a list of jobs in one call, which is fastest. Only if that fails are they decoded one by one."""
    try:
        return convert_each(enumerate(_decode_jobs(data)), convert)
    except (UnicodeDecodeError, msgspec.DecodeError):
        return convert_records(decode_mended(_split_records, data), JsonJob, convert)


def _last_boundary(data: bytes, first_key: bytes) -> int | None:
    key = len(data)
    while (key := data.rfind(first_key, 0, key)) > 0:
        if match := _BETWEEN_RECORDS.search(data, max(key - 64, 0), key):
            return match.start(1)
    return None
