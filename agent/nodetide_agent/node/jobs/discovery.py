"""Finds job cgroups, and notices cheaply when there may be new ones."""

import contextlib
import logging
import os
from dataclasses import dataclass, field

from nodetide_agent.node.files import is_live, list_folder
from nodetide_agent.node.jobs.layouts import LAYOUTS, Layout

log = logging.getLogger(__name__)

V2 = "unified"
_SEARCHED = ("cpuacct", "memory", "freezer", "cpuset", V2, "systemd")
_V1_CONTROLLERS = {"cpuacct", "memory", "freezer", "cpuset", "systemd", "cpu", "blkio", "hugetlb"}
_MOST_FOLDERS_HELD = 64

Signature = tuple[int, int]


@dataclass(slots=True)
class JobCgroup:
    scheduler: str
    path: str
    """Its path below the top of each hierarchy."""
    parts: dict[str, str]
    """What the path says: `id`, `uid`, `node` and so on."""
    inodes: dict[str, int] = field(default_factory=dict)
    """Its inode in each hierarchy that has it. A cgroup that is made again has new ones."""


def find_hierarchies(root: str) -> dict[str, str]:
    """Return the folder of each v1 controller, and of the v2 hierarchy."""
    top = f"{root}/sys/fs/cgroup"
    if os.path.exists(f"{top}/cgroup.controllers"):
        return {V2: top}
    mounts = {V2: f"{top}/unified" if os.path.isdir(f"{top}/unified") else top}
    for name in list_folder(top):
        for controller in _V1_CONTROLLERS.intersection(name.split(",")):
            mounts[controller] = f"{top}/{name}"
    return mounts


def _signature(path: str | int) -> Signature | None:
    """A cgroup's times do not follow its children, but its link count does."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_nlink


class Discovery:
    def __init__(self, root: str, node: str, *, only_own_node: bool) -> None:
        self._root = root
        self._node = node
        self._only_own_node = only_own_node
        self._watched: dict[str, Signature | None] = {}
        self._held: dict[str, int] = {}
        self._nodes: set[str] = set()
        self._told_of_other_nodes = False
        self.mounts: dict[str, str] = {}
        self.schedulers: set[str] = set()
        """The schedulers that keep cgroups here, with or without jobs."""
        self.denied: OSError | None = None

    def may_have_changed(self) -> bool:
        """Miss only a job that took the place of another, whose end the caller notices."""
        for folder, signature in self._watched.items():
            if _signature(self._held.get(folder, folder)) != signature:
                return True
        return not self._watched

    def close(self) -> None:
        while self._held:
            os.close(self._held.popitem()[1])

    def _hold_parents(self, hierarchy: str, jobs: dict[str, JobCgroup]) -> None:
        """An open folder is cheaper to check, and one that holds a job cannot be replaced unnoticed."""
        parents = {f"{self.mounts[hierarchy]}/{path.rpartition('/')[0]}/" for path in jobs}
        for folder in [each for each in self._watched if any(parent.startswith(each) for parent in parents)]:
            if len(self._held) < _MOST_FOLDERS_HELD:
                with contextlib.suppress(OSError):
                    self._held[folder] = os.open(folder, os.O_PATH)

    def scan(self) -> dict[str, JobCgroup]:
        self.mounts = find_hierarchies(self._root)
        self.schedulers, self._nodes, self.denied = set(), set(), None
        found: dict[str, JobCgroup] = {}
        visited: dict[str, dict[str, Signature | None]] = {}
        for hierarchy in _SEARCHED:
            if hierarchy in self.mounts:
                visited[hierarchy] = {}
                self._walk(hierarchy, "", [(layout, {}) for layout in LAYOUTS], found, visited[hierarchy])
        # A hierarchy that has every job will have the next one too, so the others need no watching,
        # unless a job that is starting has yet to reach them.
        complete = [name for name in visited if found and all(name in job.inodes for job in found.values())]
        self._watched = {}
        if any(map(is_live, self.mounts.values())):
            tops = {path.partition("/")[0] for path in found}
            for name, folders in visited.items():
                awaited = name not in complete and any(f"{self.mounts[name]}/{top}/" in folders for top in tops)
                if awaited or not complete or name == complete[0]:
                    self._watched.update(folders)
        jobs = self._of_this_node(found)
        self.close()
        if complete:
            self._hold_parents(complete[0], jobs)
        return jobs

    def _walk(
        self,
        hierarchy: str,
        path: str,
        candidates: list[tuple[Layout, dict[str, str]]],
        found: dict[str, JobCgroup],
        visited: dict[str, Signature | None],
    ) -> None:
        depth = path.count("/")
        for entry in self._subfolders(f"{self.mounts[hierarchy]}/{path}", visited):
            child = path + entry.name
            if child in found:
                found[child].inodes[hierarchy] = entry.inode()
                continue
            deeper = []
            for layout, parts in candidates:
                if not (match := layout.folders[depth].fullmatch(entry.name)):
                    continue
                parts = parts | {key: value for key, value in match.groupdict().items() if value}
                if depth + 1 == layout.own_depth:
                    self.schedulers.add(layout.scheduler)
                    self._nodes.add(parts.get("node", ""))
                if depth + 1 == len(layout.folders):
                    found[child] = JobCgroup(layout.scheduler, child, parts, {hierarchy: entry.inode()})
                else:
                    deeper.append((layout, parts))
            if deeper:
                self._walk(hierarchy, child + "/", deeper, found, visited)

    def _subfolders(self, folder: str, visited: dict[str, Signature | None]) -> list[os.DirEntry[str]]:
        visited[folder] = _signature(folder)  # before the listing, so that a job made in between is noticed
        try:
            with os.scandir(folder) as entries:
                return [entry for entry in entries if entry.is_dir(follow_symlinks=False)]
        except PermissionError as error:
            self.denied = error
        except OSError:
            pass  # it went with its last job
        return []

    def _of_this_node(self, found: dict[str, JobCgroup]) -> dict[str, JobCgroup]:
        """Several slurmd may share a kernel, each with its node's name in its cgroups."""
        own = {name for name in self._nodes if name and name.split(".")[0] == self._node.split(".")[0]}
        if self._node in own:
            own = {self._node}
        if not own and not (self._only_own_node and self._watched):
            return found
        if not own and any(self._nodes) and not self._told_of_other_nodes:
            self._told_of_other_nodes = True
            others = ", ".join(sorted(filter(None, self._nodes)))
            log.info("this node is %s, so the Slurm jobs of %s are left to their own agents", self._node, others)
        return {path: job for path, job in found.items() if "node" not in job.parts or job.parts["node"] in own}
