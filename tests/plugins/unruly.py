"""Plug-ins that misbehave."""

import threading

from nodetide import plugins

RELEASED = threading.Event()


class Hangs(plugins.Collector, plugins.NodeRule):
    advice = "None."

    def collect(self):
        RELEASED.wait()

    def check(self, sample):
        RELEASED.wait()


class Raises(plugins.Collector, plugins.NodeRule, plugins.Scheduler):
    advice = "None."

    def collect(self):
        raise SystemExit("no sensor")

    def check(self, sample):
        return 1 / 0

    def nodes(self):
        return [plugins.Node(name="n1", available=True)]

    def jobs(self):
        raise OSError("no queue")


class Greedy(plugins.JobRule):
    advice = "Ask for less."
    window = 20.0

    def check(self, job):
        return plugins.Fault(f"of {job.user} is greedy", {"cpus": job.cpus_used}) if job.cpus_used > 2 else None


class Picky(plugins.Sink):
    """It fails once, and never takes the sample with `seq` 1."""

    failures = 1

    def open(self, url):
        self.path = url.partition("://")[2]

    def write(self, messages):
        if Picky.failures:
            Picky.failures -= 1
            raise ConnectionError("away")
        if any(sample.seq == 1 for sample in messages):
            raise plugins.Refused("not that one")
        with open(self.path, "a") as file:
            file.writelines(f"{sample.seq}\n" for sample in messages)
