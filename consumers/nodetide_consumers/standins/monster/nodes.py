"""Finds the scheduler's nodes in MonSTer's `nodes` table, and adds those that are not there."""

import logging
import socket
from collections.abc import Sequence
from typing import NamedTuple

from nodetide_consumers.store.database import Database, storable
from nodetide_schemas.scheduler import Node

log = logging.getLogger(__name__)


class KnownNode(NamedTuple):
    nodeid: int
    hostname: str | None
    os_ip_addr: str | None


def match_nodes(db: Database, nodes: Sequence[Node]) -> dict[str, KnownNode]:
    """Return each node's row, by the scheduler's name for it."""
    columns = db.columns("nodes")
    known = _read(db, columns)
    by_name = {row.hostname: row for row in known if row.hostname}
    by_name = {name.partition(".")[0]: row for name, row in by_name.items()} | by_name
    unnamed = {row.os_ip_addr: row for row in known if row.os_ip_addr and not row.hostname}
    matched, new = {}, {}
    for node in nodes:
        name = storable(node.name)
        if row := by_name.get(name) or by_name.get(node.hostname or name):
            matched[node.name] = row
        elif unnamed and (row := unnamed.pop(_address(node, unnamed), None)):
            db.execute("UPDATE nodes SET hostname = ? WHERE nodeid = ?", (name, row.nodeid))
            matched[node.name] = row
        else:
            new[name] = node
    if new:
        _add(db, columns, new)
        if known:
            log.info("added %d nodes that MonSTer's table lacked, such as %r", len(new), next(iter(new)))
        matched |= {new[row.hostname].name: row for row in _read(db, columns) if row.hostname in new}
    return matched


def labels(db: Database) -> dict[str, str]:
    """Return what `slurm.jobs.nodes` calls each host: Omnia's dashboards look for its address there."""
    return {row.hostname: row.os_ip_addr for row in _read(db, db.columns("nodes")) if row.hostname and row.os_ip_addr}


def _read(db: Database, columns: dict[str, str]) -> list[KnownNode]:
    address = "os_ip_addr" if "os_ip_addr" in columns else "NULL"
    return [KnownNode(*row) for row in db.query(f"SELECT nodeid, hostname, {address} FROM nodes ORDER BY nodeid DESC")]


def _address(node: Node, wanted: dict[str, KnownNode]) -> str:
    """Omnia knows a node only by its IP address, and the scheduler may know it only by name."""
    address = storable(node.address or node.hostname or node.name)
    try:
        return address if address in wanted else socket.gethostbyname(address)
    except (OSError, UnicodeError):
        return address


def _add(db: Database, columns: dict[str, str], new: dict[str, Node]) -> None:
    # Rows that were loaded with their ids leave the sequence behind.
    sequence = "pg_get_serial_sequence('nodes', 'nodeid')"
    db.query(f"SELECT setval({sequence}, GREATEST(MAX(nodeid) + 1, nextval({sequence})), false) FROM nodes")
    names = [name for name in ("hostname", "servicetag", "os_ip_addr") if name in columns]
    rows = [
        tuple(storable(node.address or name) if column == "os_ip_addr" else name for column in names)
        for name, node in new.items()
    ]
    db.insert("nodes", names, rows)
