"""1, 2 and 4 replicas of `serve` and `detect` on real Kafka, while some are killed and others added."""

import re
from collections import Counter

import httpx
import pytest

from nodetide_runtime.transport.kafka.topics import create_topics
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.kafka import KafkaSettings
from tests.detect.scene import GIB
from tests.detect.stream import LiveScene, published, short_windows
from tests.detect.test_delivery import QUICK_TAKE_OVER
from tests.live.publishing import Publisher
from tests.live.serving import parse_metrics
from tests.live.test_serve import state_topic
from tests.services.processes import free_port, wait_until

pytestmark = pytest.mark.full

NODES = 24
USERS = [f"user{number}" for number in range(8)]
PATIENCE_S = 180


class Site:
    """Each user has a job on each of three nodes of their own, and one across the next user's three."""

    def __init__(self, nodetide, brokers, cluster, replicas):
        self._nodetide, self.replicas = nodetide, replicas
        self.settings = Settings(cluster=f"{cluster}-{replicas}", kafka=KafkaSettings(brokers=brokers))
        create_topics(self.settings)
        self.scene = LiveScene(self.settings, NODES)
        names = list(self.scene.listed)
        for number, user in enumerate(USERS):
            owner = {"job": {"user": user, "account": f"account{number % 2}"}, "user": user}
            for node in names[3 * number :][:3]:
                self.scene.run(f"small-{node}", [node], cpus_used=6.0, **owner)
            self.scene.run(f"wide-{user}", names[(3 * number + 3) % NODES :][:3], cpus_used=7.0, **owner)
        self.running = {role: [self.start(role) for _ in range(replicas)] for role in ("serve", "detect")}

    def start(self, role):
        address = f"127.0.0.1:{free_port()}"
        env = short_windows(job_stalled=3, node_memory_exhausted=3) | QUICK_TAKE_OVER
        env |= {"NODETIDE_SERVE_STATE_INTERVAL": "1", "NODETIDE_SERVE_SPLIT_NODE_METRICS": "true"}
        env["NODETIDE_SERVE_LISTEN" if role == "serve" else "NODETIDE_HEALTH_LISTEN"] = address
        flags = ["--kafka", self.settings.kafka.brokers, "--cluster", self.settings.cluster]
        return self._nodetide.start(role, *flags, env=env), f"http://{address}"

    def get(self, role, path):
        return [httpx.get(url + path, timeout=60, trust_env=False).raise_for_status() for _, url in self.running[role]]

    def is_settled(self):
        for role, running in self.running.items():
            texts = [answer.text for answer in self.get(role, "/metrics")]
            shares = [
                float(n) for text in texts for n in re.findall(rf"(?m)^nodetide_{role}_partitions\S* (\S+)", text)
            ]
            if shares != [12 / len(running)] * len(running):
                return False
        return True

    def kill_the_oldest(self):
        for running in self.running.values():
            running.pop(0)[0].kill()

    def add_one(self):
        for role, running in self.running.items():
            running.append(self.start(role))

    def trouble(self, users, nodes, *, cured=False):
        with self.scene.lock:
            for user in users:
                self.scene.change(f"wide-{user}", cpus_used=7.0 if cured else 0.0)
            for node in nodes:
                self.scene.readings[node]["mem_available"] = (64 if cured else 1) * GIB

    def findings(self):
        """Count each subject's findings, by whether they are still open."""
        latest = {each.id: each for each in published(self.settings)}.values()
        return Counter((each.job or each.nodes[0], each.resolved is None and each.lapsed is None) for each in latest)

    def has_totals(self, stalled):
        used = {user: 3 * 6 + (0 if user in stalled else 3 * 7) for user in USERS}
        listed = [
            {each["name"]: each.get("cpus_used") for each in it.json()["items"]}
            for it in self.get("serve", "/api/v1/users")
        ]
        scrapes = [parse_metrics(answer.text) for answer in self.get("serve", "/metrics")]
        nodes = Counter(key[1] for scrape in scrapes for key in scrape if key[0] == "nodetide_node_cpus_used")
        state = state_topic(Publisher(self.settings))
        return (
            listed == [used] * self.replicas
            and {scrape.get(("nodetide_cluster_cpus_used",)) for scrape in scrapes} == {sum(used.values())}
            and nodes == dict.fromkeys(self.scene.listed, 1)
            and {each.name: each.group.cpus_used for each in state.values() if each.kind == "user"} == used
            and Counter(each.kind for each in state.values())
            == {"node": NODES, "job": 32, "user": 8, "account": 2, "queue": 1}
        )


@pytest.mark.timeout(900)
@pytest.mark.parametrize("replicas", [1, 2, 4])
def test_totals_and_findings_do_not_depend_on_the_replicas(nodetide, kafka, cluster, replicas):
    def check(stalled, open_now, over):
        expected = dict.fromkeys([(name, True) for name in open_now] + [(name, False) for name in over], 1)
        wait_until(site.is_settled, PATIENCE_S, ignore=httpx.HTTPError)
        wait_until(lambda: site.findings() == expected, PATIENCE_S)
        wait_until(lambda: site.has_totals(stalled), PATIENCE_S, ignore=httpx.HTTPError)

    def jobs_of(users):
        return [f"wide-{user}" for user in users]

    site = Site(nodetide, kafka.address, cluster, replicas)
    with site.scene:
        check([], [], [])
        site.trouble(USERS[:4], ["n001"])
        check(USERS[:4], [*jobs_of(USERS[:4]), "n001"], [])

        # Faults begin and end while their replica is dead.
        site.kill_the_oldest()
        site.trouble(USERS[4:6], ["n007"])
        site.trouble(USERS[:2], ["n001"], cured=True)
        site.add_one()
        check(USERS[2:6], [*jobs_of(USERS[2:6]), "n007"], [*jobs_of(USERS[:2]), "n001"])

        # And while one is added, and then one of those that gave it their partitions dies.
        site.add_one()
        site.trouble(USERS[6:], [])
        site.trouble(USERS[2:4], ["n007"], cured=True)
        wait_until(lambda: site.get("detect", "/readyz"), PATIENCE_S, ignore=httpx.HTTPError)
        site.kill_the_oldest()
        check(USERS[4:], jobs_of(USERS[4:]), [*jobs_of(USERS[:4]), "n001", "n007"])
