"""How asking a scheduler can fail."""

from nodetide_schemas.errors import NodetideError


class SchedulerError(NodetideError):
    """The scheduler gave no answer that can be trusted. The text names the cause and, if there is one, the cure."""


class NoAccounting(SchedulerError):
    """The scheduler keeps no records of finished jobs, which is a choice of the site and not a fault."""
