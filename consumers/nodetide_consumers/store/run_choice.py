"""Which runs a question is about, as conditions that the indexes of `runs` serve."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from nodetide_consumers.model.viewer import Viewer
from nodetide_consumers.store.database import Database, Row, storable
from nodetide_consumers.store.run_keys import INDEXED_CHARACTERS, OWNER, start_of

_LAST_CHARACTER = "\U0010ffff"


class RunChoice(NamedTuple):
    """A run must meet every condition that is given."""

    user: str | None = None
    account: str | None = None
    queue: str | None = None
    qos: str | None = None
    node: str | None = None
    name: str | None = None
    """A `*` in it stands for any text."""
    states: Sequence[str] = ()
    excluded_states: Sequence[str] = ()
    viewer: Viewer | None = None

    def where(self, db: Database, cluster: str) -> tuple[str, Row]:
        """Return the SQL and its parameters."""
        equal = {"cluster": cluster, OWNER: self.user, "account": self.account, "qos": self.qos}
        terms = [(f"{column} = ?", storable(value)) for column, value in equal.items() if value is not None]
        terms += [("state <> ?", state) for state in self.excluded_states]
        if self.queue is not None:
            terms += _matching(db, "queue", [storable(self.queue)])
        if self.name is not None:
            terms += _matching(db, "name", storable(self.name).split("*"))
        if self.node is not None:
            terms.append(db.ran_on(storable(self.node)))
        conditions, values = [sql for sql, _ in terms], [value for _, value in terms]
        if self.states:
            conditions.append(f"state IN ({', '.join('?' * len(self.states))})")
            values += self.states
        if self.viewer is not None:
            conditions.append(f"({OWNER} = ?{' OR account = ?' * len(self.viewer.accounts)})")
            values += [storable(self.viewer.name), *map(storable, self.viewer.accounts)]
        return " AND ".join(conditions), tuple(values)


def _matching(db: Database, column: str, pieces: Sequence[str]) -> list[tuple[str, Any]]:
    indexed, start = start_of(column, db.bytewise), pieces[0][:INDEXED_CHARACTERS]
    if len(pieces) == 1:
        # A second condition that says the same would make the planner expect far too few rows.
        whole = [(f"{column} = ?", pieces[0])] if len(start) == INDEXED_CHARACTERS else []
        return [(f"{indexed} = ?", start), *whole]
    test, pattern = db.like(pieces)
    within = [(f"{indexed} >= ?", start), (f"{indexed} <= ?", start + _LAST_CHARACTER)] if start else []
    return [*within, (f"{column} {test}", pattern)]
