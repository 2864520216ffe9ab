"""Fixtures for the real servers in tests/services/. Each is imported only when a test asks for it.

TEST_KAFKA=host:port      use that running broker instead of starting one
TEST_SLURM=bookworm|sid   run the Slurm lab from that Debian release instead of trixie
TEST_CONDOR=sid           run the HTCondor lab from Debian sid instead of trixie
TEST_REQUIRE_SERVICES=1   fail, instead of skipping, where the machine lacks what a server needs
TEST_WITHOUT_CGROUP_V1=1  but still skip the tests that lack only cgroup v1, as on a hosted CI runner
"""

import os
import signal
import uuid
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from tests.services.command import Nodetide
from tests.services.processes import NoCgroupV1, Unavailable, open_directory

pytest.register_assert_rewrite("tests.slurm.comparing")

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=50,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_sessionstart():
    # A run ended by `timeout` or by CI must still stop its servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        for lab in ("slurm", "condor"):
            if f"{lab}_lab" in item.fixturenames:
                item.add_marker(lab)


def _skip_if_unavailable():
    try:
        return (yield)
    except Unavailable as lack:
        excused = isinstance(lack, NoCgroupV1) and os.environ.get("TEST_WITHOUT_CGROUP_V1") == "1"
        if os.environ.get("TEST_REQUIRE_SERVICES") == "1" and not excused:
            raise
        pytest.skip(str(lack))


# Hooks, so that a server which a test starts for itself skips just as a fixture does.
@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from _skip_if_unavailable())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _skip_if_unavailable())


@pytest.fixture
def cluster():
    """A cluster name that no other test uses, so that tests can share a broker."""
    return f"t{uuid.uuid4().hex[:10]}"


@pytest.fixture(scope="session")
def shared():
    """The folder of captures and data sets beside the checkout."""
    path = Path(__file__).resolve().parents[2] / "shared"
    if not path.is_dir():
        pytest.skip("needs the captures and data sets in ../shared, which are not part of the repository")
    return path


@pytest.fixture
def nodetide(request, tmp_path_factory):
    """Runs the real command. What it started is ended after the test, and its output is shown on failure."""
    with Nodetide(tmp_path_factory.mktemp("nodetide")) as command:
        yield command
        request.node.add_report_section("teardown", "nodetide", command.transcript())


@pytest.fixture(scope="session")
def kafka():
    """A broker that all tests share, at `.address`. A test that harms brokers makes its own KafkaCluster."""
    from tests.services.kafka import KafkaCluster

    if address := os.environ.get("TEST_KAFKA"):
        yield SimpleNamespace(address=address)
        return
    with open_directory("kafka") as directory, KafkaCluster(directory, heap="1g") as server:
        yield SimpleNamespace(address=server.address)


@pytest.fixture
def env(nodetide, kafka, cluster):
    """The variables that point a command at a new cluster whose topics exist."""
    env = {"NODETIDE_KAFKA_BROKERS": kafka.address, "NODETIDE_CLUSTER": cluster}
    nodetide.run("topics", env=env, check=True)
    return env


@pytest.fixture
def local_settings(tmp_path, cluster):
    """The settings of a new cluster on a local log, whose topics exist."""
    from nodetide_runtime.settings import load_settings
    from nodetide_runtime.transport import transport_for

    settings = load_settings(None, {}, {"cluster": cluster, "local_log.file": str(tmp_path / "log.db")})
    transport_for(settings, "test").create_topics()
    return settings


@pytest.fixture(scope="session")
def slurm_lab():
    from tests.services.slurm import SlurmLab

    with open_directory("slurm") as directory, SlurmLab(directory) as lab:
        yield lab


@pytest.fixture
def slurm(slurm_lab):
    """The Slurm lab, with the test's jobs cancelled afterwards."""
    yield slurm_lab
    slurm_lab.cancel_all()


@pytest.fixture(scope="session")
def sge_lab():
    from tests.services.sge import SgeLab

    with open_directory("sge") as directory, SgeLab(directory) as lab:
        yield lab


@pytest.fixture
def sge(sge_lab):
    """The Grid Engine lab, with the test's jobs deleted afterwards."""
    yield sge_lab
    sge_lab.cancel_all()


@pytest.fixture(scope="session")
def condor_lab():
    from tests.services.condor import CondorLab

    with open_directory("condor") as directory, CondorLab(directory) as lab:
        yield lab


@pytest.fixture
def condor(condor_lab):
    """The HTCondor lab, with the test's jobs removed afterwards."""
    yield condor_lab
    condor_lab.cancel_all()


@pytest.fixture
def prometheus(tmp_path_factory):
    """A function that starts a Prometheus: `prometheus(["127.0.0.1:9000"], rule_files=[path])`."""
    from tests.services.prometheus import Prometheus

    with ExitStack() as servers:

        def start(targets=(), **options):
            return servers.enter_context(Prometheus(tmp_path_factory.mktemp("prometheus"), targets, **options))

        yield start


@pytest.fixture
def alertmanager(tmp_path_factory):
    from tests.services.prometheus import Alertmanager

    with Alertmanager(tmp_path_factory.mktemp("alertmanager")) as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    from tests.services.postgres import Postgres

    with open_directory("postgres") as directory, Postgres(directory) as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    """The URL of an empty PostgreSQL database."""
    postgres_server.start()  # an earlier test may have failed with the server down
    return postgres_server.create_database()


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request, tmp_path):
    """An empty database of each kind: every test that uses it is part of the contract that both meet."""
    return f"sqlite:///{tmp_path}/history.db" if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture(scope="session")
def mariadb_server():
    from tests.services.mariadb import MariaDB

    with open_directory("mariadb") as directory, MariaDB(directory) as server:
        yield server


@pytest.fixture
def mariadb_url(mariadb_server):
    """The URL of an empty MariaDB database."""
    mariadb_server.start()  # an earlier test may have failed with the server down
    return mariadb_server.create_database()


# One per module, not per session: an open browser keeps other tests from calling `asyncio.run`.
@pytest.fixture(scope="module")
def browser():
    from tests.services.chromium import chromium

    with chromium() as instance:
        yield instance
