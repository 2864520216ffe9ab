"""nodetide in the guest, installed by the commands of docs/install.md, with Kafka and PostgreSQL on this machine.

A guest takes minutes to make, so while you work on these tests keep one running:

    python -m tests.vm.site up DIR            until it is stopped; with TEST_GUEST=DIR the tests use it
    python -m tests.vm.site run DIR SCRIPT    run a bash script in it as root
    python -m tests.vm.site update DIR        give it the checkout's present code, and restart the units
"""

import json
import shutil
import signal
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.deploy.manual import code_blocks, copy_sources
from tests.services.kafka import KafkaCluster
from tests.services.postgres import Postgres
from tests.services.processes import wait_until
from tests.services.vm import Guest

ROLES = ("agent", "poll", "serve", "detect", "sink")
UNITS = " ".join(f"nodetide-{role}" for role in ROLES)
CLONE = "/root/clone"


def step(heading):
    return code_blocks("install.md", heading)[0]


class Site:
    """Asks the installed nodetide as its users would."""

    def __init__(self, guest):
        self.guest = guest

    def run(self, script, **options):
        return self.guest.run(script, **options).stdout

    def _fetch(self, path):
        return self.run(f"busybox wget -qO- 'http://127.0.0.1:8433{path}'")

    def get(self, route):
        return json.loads(self._fetch(f"/api/v1/{route}"))

    def metrics(self, **labels):
        """The value of each metric that has these labels."""
        families = text_string_to_metric_families(self._fetch("/metrics"))
        samples = (sample for family in families for sample in family.samples)
        return {sample.name: sample.value for sample in samples if labels.items() <= sample.labels.items()}

    def sample(self):
        """The node's current sample. The API gives its jobs apart from it."""
        node = self.get("nodes/node1")
        return node["sample"] | {"jobs": [part["measured"] for part in node.get("parts", ()) if "measured" in part]}

    def journal(self):
        return self.run("journalctl -u 'nodetide-*' -o short-iso --no-pager")

    def wait_until(self, condition, what):
        """Until the server has what is asked for, it answers with an error or leaves the field out."""

        def ask_sparingly():
            time.sleep(2)  # each question takes time from the emulated processors
            return condition()

        return wait_until(ask_sparingly, 420, what, ignore=(RuntimeError, LookupError))

    def poll(self, scheduler):
        """Have the poller ask `slurm`, which it detects by itself, or `htcondor`. A cluster has one poller."""
        if self.get("cluster").get("scheduler", {}).get("name") != scheduler:
            setting = "" if scheduler == "slurm" else f"NODETIDE_POLL_SCHEDULER={scheduler}"
            self.run(f"sed -i /POLL_SCHEDULER/d /etc/nodetide/poll.env; echo {setting} >>/etc/nodetide/poll.env")
            self.run("systemctl stop nodetide-poll; rm -f /var/lib/nodetide-poll/*; systemctl start nodetide-poll")
            self.wait_until(lambda: self.get("cluster")["scheduler"]["name"] == scheduler, f"a poll of {scheduler}")

    def wait_for_roles(self):
        self.wait_until(lambda: self.sample() and self.get("cluster")["scheduler"], "a sample and a poll")

    def update(self):
        """The wheel is built and compiled on this machine, since pip takes minutes under emulation."""
        copy_sources(self.guest.file(CLONE))
        self.guest.prepare(
            f"cd {CLONE}; /opt/nodetide/bin/pip install --force-reinstall --no-deps ."
            "; tar -czf /root/update.tgz /opt/nodetide/lib/*/site-packages/nodetide*"
        )
        script = f"rm -r /opt/nodetide/lib/*/site-packages/nodetide*; tar -xzC /; systemctl restart {UNITS}"
        self.run(script, input=self.guest.file("/root/update.tgz").read_bytes())


@contextmanager
def installed(directory):
    """Yield a Site whose one machine is both the management host and the node."""
    kafka, postgres = KafkaCluster(directory / "kafka"), Postgres(directory)
    guest = Guest(directory, [kafka.brokers[0].ports["PLAINTEXT"], postgres.port])
    # Steps 1 to 3 need no systemd, so they are spared the emulation.
    copy_sources(guest.file(CLONE))
    guest.prepare(f"cd {CLONE}\n{step('1.')}cd build/kit\n{step('2.')}{step('3.')}")
    # In place of steps 4 and 5: emulated, logins over TLS take longer than Kafka waits. test_install.py has them.
    settings = f'store = "postgresql://nodetide@127.0.0.1:{postgres.port}/nodetide"\nkafka.brokers = "{kafka.address}"'
    guest.file("/etc/nodetide/nodetide.toml").write_text(f'cluster = "hpc"\n{settings}\n')
    shutil.copy(Path(__file__).with_name("known_use.py"), guest.file("/srv/known_use.py"))
    shutil.copy(Path(__file__).parents[1] / "services/slow_job.py", guest.file("/srv/slow_job.py"))
    with kafka, postgres:
        guest.prepare("nodetide topics; install -m 600 /dev/null /etc/nodetide/poll.env")
        with guest:
            site = Site(guest)
            site.run(step("6.").replace("runuser -u postgres -- psql", f"psql {postgres.url()}"))
            site.run("systemctl enable --now nodetide-agent")
            yield site


def main(action, directory, script=None):
    directory = Path(directory).absolute()
    if action == "up":
        directory.mkdir()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt), installed(directory):
            print(f"export TEST_GUEST={directory}", flush=True)
            signal.pause()
    elif action == "update":
        Site(Guest(directory)).update()
    else:
        result = Guest(directory).run(script, check=False)
        print(result.stdout + result.stderr, end="")
        sys.exit(result.returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
