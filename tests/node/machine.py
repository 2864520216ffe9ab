"""A made-up machine in a folder, with a sampler on it and a clock that the test moves."""

import contextlib
import os
import shutil
from pathlib import Path

from nodetide_agent.node.sampler import Sampler
from nodetide_schemas.codec import MessageDecoder, encode
from nodetide_schemas.sample import Sample
from nodetide_schemas.settings import NodeSettings, Settings

MIB, GIB = 2**20, 2**30
CGROUP = "sys/fs/cgroup"
SCOPE = f"{CGROUP}/system.slice/slurmstepd.scope"


class Machine:
    def __init__(self, root, node="cn1", state_dir=None, **settings):
        self.root = Path(root)
        self.node = node
        self.state_dir = state_dir and str(state_dir)
        self.settings = settings
        self.now = 0.0
        self._sampler = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.restart_agent()

    @property
    def sampler(self):
        if self._sampler is None:
            settings = Settings(node=NodeSettings(root=str(self.root), **self.settings))
            self._sampler = Sampler(settings, self.node, self.state_dir, self._clock)
        return self._sampler

    def _clock(self):
        return self.now

    def restart_agent(self):
        if self._sampler:
            self._sampler.close()
        self._sampler = None

    def write(self, folder, files):
        for name, content in files.items():
            path = self.root / folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())

    def remove(self, path):
        shutil.rmtree(self.root / path)

    @contextlib.contextmanager
    def hanging(self, path, then):
        """Reading the file blocks until the end of the block. Every reader then gets the text `then`."""
        path = self.root / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        os.mkfifo(path)
        with open(path, "r+b", buffering=0) as pipe:
            yield
            path.with_suffix(".new").write_text(then)
            path.with_suffix(".new").replace(path)
            pipe.write(then.encode())

    def process(self, pid, name="work", *, parent=1, session=None, uid=1500, cpu=0, reaped=0, start=900, **more):
        """`cpu` and `reaped` are seconds of its own and of its waited-for children. `more` adds files."""
        name = name if isinstance(name, bytes) else name.encode()
        numbers = (pid, name, parent, session or pid, round(cpu * 100), round(reaped * 100), start)
        stat = b"%d (%s) S %d 1 %d 0 -1 4194304 0 0 0 0 %d 0 %d 0 20 0 1 0 %d 104857600 2560 0\n" % numbers
        status = b"Name:\t%s\nPPid:\t%d\nUid:\t%d\t%d\t%d\t%d\n" % (name, parent, uid, uid, uid, uid)
        status += b"Groups:\t%s\nRssAnon:\t 1024 kB\nRssShmem:\t 0 kB\n" % more.pop("groups", "").encode()
        self.write(f"proc/{pid}", {"stat": stat, "status": status, **more})

    def take(self, after=10):
        """Every sample goes through the consumers' decoder, which refuses anything out of bounds."""
        self.now += after
        return MessageDecoder(Sample).decode(encode(self.sampler.take("epoch", 0)))

    def jobs(self, after=10):
        return {job.id: job for job in self.take(after).jobs}


def values(record, names):
    return tuple(getattr(record, name) for name in names.split())
