"""Gives pods their names, which the kubelet puts in the paths of their logs."""

import contextlib
import os
from collections.abc import Iterator, Sequence

from nodetide_agent.node.files import list_folder
from nodetide_agent.node.source_health import describe
from nodetide_schemas.record import clean_text
from nodetide_schemas.sample import JobSample


def name_pods(root: str, pods: Sequence[JobSample]) -> str | None:
    """Set `name` on the pods that lack it. If some pod's name cannot be read, return why."""
    unnamed = {pod.id: pod for pod in pods if pod.name is None}
    if not unnamed:
        return None
    links = f"{root}/var/log/containers"
    folders, reason = list_folder(f"{root}/var/log/pods"), None
    try:
        folders += _linked_folders(links)
    except OSError as error:
        reason = describe(error)
    for folder in folders:
        namespace_and_name, _, uid = folder.rpartition("_")
        if pod := unnamed.pop(uid, None):
            pod.name = clean_text(namespace_and_name.replace("_", "/", 1))
    # A pod that is still pulling its image has only its sandbox's process, and no log yet.
    if not reason and any((pod.procs or 0) > 1 for pod in unnamed.values()):
        reason = f"{links} has no link to its log"
    return f"a pod is known only by its UID: {reason}" if unnamed and reason else None


def _linked_folders(links: str) -> Iterator[str]:
    """Only root may list /var/log/pods, but anyone may read the links to `NAMESPACE_NAME_UID/CONTAINER/0.log` in it."""
    for name in os.listdir(links):
        with contextlib.suppress(OSError):  # it is no link, or has just been removed
            yield os.path.basename(os.path.dirname(os.path.dirname(os.readlink(f"{links}/{name}"))))
