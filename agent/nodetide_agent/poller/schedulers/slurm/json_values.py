"""What all of Slurm's JSON shares: numbers that may be unset, exit codes, and the envelope around records."""

from typing import ClassVar

import msgspec

from nodetide_agent.poller.schedulers.errors import SchedulerError
from nodetide_agent.poller.schedulers.slurm import values


class Shape(msgspec.Struct, gc=False):
    """A part of Slurm's JSON. Its field types cover every release, so one decoder reads them all."""

    essential: ClassVar[tuple[str, ...]] = ()
    """Fields that may be missing, but without which a record would mislead if they are there and unreadable."""


class Wrapped(Shape):
    """A number from 23.02 on."""

    set: bool = False
    infinite: bool = False
    number: int = 0


Number = int | Wrapped | None
_NO_VALUE = values.NO_VALUE


def whole(number: Number) -> int | None:
    """Return a 32-bit number, or None if it is unset or unlimited."""
    if number is None:
        return None
    if not isinstance(number, int):
        if number.infinite or not number.set:
            return None
        number = number.number
    return number if 0 <= number < _NO_VALUE else None


def mebibytes(number: Number) -> int | None:
    amount = whole(number)
    return None if amount is None else amount * values.MIB


def words(value: str | list[str] | None) -> list[str]:
    return values.name_list(value) if isinstance(value, str) else value or []


def array_tasks(ranges: str | None, task: Number) -> str:
    """Say which of an array's tasks a record stands for, as the text commands would. It may be none."""
    index = whole(task)
    return ranges or ("" if index is None else str(index))


class _Signal(Shape):
    id: Number = None
    signal_id: Number = None


class ExitCode(Shape):
    number: int | None = None
    return_code: Number = None
    signal: _Signal | None = None


def exit_of_json(code: int | ExitCode | None) -> values.Exit:
    if not isinstance(code, ExitCode):
        return values.exit_of_status(code)
    if code.number is not None:
        return values.exit_of_status(code.number)
    if code.signal and (signal := whole(code.signal.id) or whole(code.signal.signal_id)):
        return values.exit_of_status(signal)
    returned = whole(code.return_code)
    # Some releases give the whole wait status here.
    return values.exit_of_status(returned) if returned and returned > 255 else values.Exit(returned)


class _Release(Shape):
    release: str | None = None
    cluster: str | None = None


class _Meta(Shape):
    slurm: _Release | None = None
    old_slurm: _Release | None = msgspec.field(default=None, name="Slurm")


class _Problem(Shape):
    error: str | None = None
    description: str | None = None


class Envelope(Shape):
    meta: _Meta | None = None
    errors: list[_Problem] | None = None

    @property
    def slurm(self) -> _Release:
        return (self.meta and (self.meta.slurm or self.meta.old_slurm)) or _Release()

    @property
    def problem(self) -> str:
        said = (part for each in self.errors or () for part in (each.description, each.error) if part)
        return "; ".join(dict.fromkeys(said))[:500] or ("an unnamed error" if self.errors else "")

    def raise_problem(self) -> None:
        """Slurm reports a failure beside an empty list of records."""
        if self.errors:
            raise SchedulerError(f"Slurm reported: {self.problem}")
