"""Starting roles, and looking at what they serve."""

import re
import sqlite3
from contextlib import closing

import httpx

from tests.services.processes import free_port


def get(url, route, **parameters):
    response = httpx.get(f"{url}/api/v1/{route}", params=parameters, trust_env=False, timeout=30)
    return response.raise_for_status().json()


def query(database, sql, *parameters):
    with closing(sqlite3.connect(f"file:{database}?mode=ro", uri=True, timeout=30)) as connection:
        return connection.execute(sql, parameters).fetchall()


def start_up(nodetide, *options, env=None, **process_options):
    """Start `up` on a free port, and return its process and the URL that it prints."""
    process = nodetide.start(
        "up",
        "--listen",
        "127.0.0.1:0",
        *options,
        env={"NODETIDE_POLL_SCHEDULER": "fork", **(env or {})},
        **process_options,
    )
    process.wait_for_output("Ctrl-C stops it")
    return process, re.search(r"Web page +(\S+)/", process.output())[1]


def start_serve(nodetide, env):
    address = f"127.0.0.1:{free_port()}"
    process = nodetide.start("serve", "--listen", address, env=env)
    url = f"http://{address}"
    process.wait_until(lambda: get(url, "cluster")["ready"], what="serve to be ready", ignore=(httpx.HTTPError,))
    return url
