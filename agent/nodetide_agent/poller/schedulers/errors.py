"""How asking a scheduler can fail."""

from nodetide_schemas.errors import NodetideError


class SchedulerError(NodetideError):
    """The scheduler gave no answer that can be trusted. The text names the cause and, if there is one, the cure."""


class TimedOut(SchedulerError):
    """The answer took longer than `poll.timeout`."""


class UnreadableOutput(SchedulerError):
    """The scheduler answered, in a form that this release does not understand."""


class NotProvided(SchedulerError):
    """The scheduler has no such source as it is set up here, which is a choice of the site and not a fault."""


class NoAccounting(NotProvided):
    """The scheduler keeps no records of finished jobs."""
