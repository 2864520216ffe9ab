"""docs/install.md, command by command, on a Slurm lab whose hosts each have a disk of their own."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import psycopg
import pytest

from tests.delivery.secure_kafka import SecureKafka
from tests.deploy.manual import bash, code_blocks, copy_sources, swapped
from tests.services.conda import micromamba
from tests.services.postgres import Postgres
from tests.services.processes import free_port, open_directory, run_checked, wait_until
from tests.services.roots import debian_root
from tests.services.slurm import SlurmLab

pytestmark = pytest.mark.full

PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def blocks(heading):
    return code_blocks("install.md", heading)


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    clone = tmp_path_factory.mktemp("clone")
    copy_sources(clone)
    run_checked(bash(*blocks("1.")), cwd=clone, env=os.environ | {"PATH": PATH}, timeout=500)
    return clone / "build/kit"


class Site:
    """Runs the page's commands on the management host, with this test's addresses in place of its examples."""

    def __init__(self, lab, kafka, postgres, kit, folder):
        self.lab, self.postgres, self.kit, self.services = lab, postgres, folder / "kit", folder / "services"
        self.address = f"127.0.0.1:{free_port()}"
        self._swaps = {
            "kafka1.example.org:9093": kafka.passwords_address,
            "kafka1.example.org:9094": kafka.certificates_address,
            "localhost:5432": f"127.0.0.1:{postgres.port}",
        }
        self._env = {
            "PATH": PATH,
            "IMAGE": "/opt/image",
            "SERVICES": str(self.services),
            "PGHOST": "127.0.0.1",
            "PGPORT": str(postgres.port),
            "NODETIDE_SERVE_LISTEN": self.address,
            "NODETIDE_SERVER": f"http://{self.address}",
        }
        self.services.mkdir()
        shutil.copytree(kit, self.kit)
        self.kit.chmod(0o700)
        for name in ("ca.crt", "admin.pem"):
            shutil.copy(kafka.directory / name, self.kit)
        for unit in self.kit.glob("deploy/systemd/*.service"):
            unit.write_text(swapped(unit.read_text(), {f":{port}": f":{free_port()}" for port in (8434, 8435, 8436)}))
        (folder / "layers").mkdir()
        for host in ("head", *lab.nodes):
            lab.run(Path(__file__).with_name("stand_ins") / "own-disk", folder / "layers", node=host)
        self.run("useradd --system postgres")  # its server runs outside the lab

    def run(self, script, env=None):
        command = bash(swapped(script, self._swaps))
        return self.lab.run(*command, node="head", cwd=self.kit, env=env or self._env, timeout=400).stdout

    def get(self, route):
        return httpx.get(f"http://{self.address}/api/v1/{route}", trust_env=False).raise_for_status().json()

    def processes(self):
        found = {}
        for path in self.services.glob("*.pid"):
            with suppress(psutil.NoSuchProcess):
                found[path.stem] = psutil.Process(int(path.read_text()))
        return found

    def logs(self):
        return "\n".join(f"{path.name}:\n{path.read_text()}" for path in sorted(self.services.glob("*.log")))


@pytest.fixture
def site(kit, tmp_path):
    debian_root("bookworm", "usr/bin/systemd-sysusers", "usr/bin/psql")
    with (
        open_directory("slurm") as lab_folder,
        open_directory("install") as folder,
        SlurmLab(lab_folder, suite="bookworm") as lab,  # the kit is built on this machine, which is of that release
        SecureKafka(tmp_path) as kafka,
        Postgres(folder) as postgres,
    ):
        site = Site(lab, kafka, postgres, kit, folder)
        try:
            yield site
        finally:
            print(site.logs())
            for process in site.processes().values():
                process.kill()


def start_management_host(site):
    """Return the id of a job that runs on all three nodes."""
    for step in ("3.", "4.", "5."):
        site.run(*blocks(step))
    site.lab.run("scontrol", "create", "PartitionName=all", "Nodes=node[1-3]")
    job = site.lab.sbatch("srun sleep 600", "--nodes=3", "--partition=all", user="bob")
    site.lab.wait_for_state(job, "RUNNING")
    site.run(*blocks("6."))
    return job


def check_that_it_works(site, job):
    def stored_nodes():
        with psycopg.connect(site.postgres.url("nodetide")) as db:
            rows = db.execute("SELECT node FROM job_samples WHERE job = %s AND user_name = 'bob'", [job])
            return {node for (node,) in rows}

    def is_measured():
        jobs = site.get("jobs?state=running")["items"]
        return [(row["id"], row["user"], row.get("nodes_reporting")) for row in jobs] == [(job, "bob", 3)]

    wait_until(is_measured, 120, "the job to be measured on three nodes", ignore=(httpx.HTTPError,))
    wait_until(lambda: stored_nodes() == set(site.lab.nodes), what="its history", ignore=(psycopg.Error,))
    shown = site.run(*blocks("8."))
    assert "node3" in shown and "bob" in shown
    assert "Traceback" not in site.logs()

    processes = site.processes()
    assert len(processes) == 7
    assert not [name for name, process in processes.items() if 0 in process.uids()]
    assert "hpc-agent" in site.run("cat /etc/nodetide/agent.env")
    for user in ("bob", "nodetide-serve"):
        assert "denied" in site.run(f"! runuser -u {user} cat /etc/nodetide/agent.env 2>&1")


def test_the_page_leads_from_wheels_to_three_working_nodes(site):
    site.run(*blocks("2."))
    job = start_management_host(site)
    for block in blocks("7."):
        site.run(block)
    check_that_it_works(site, job)
    assert site.lab.run("ls", "/var/lib/nodetide-agent").stdout
    assert "denied" in site.lab.run("cat", "/etc/nodetide/agent.env", user="bob", check=False).stderr


def test_a_diskless_image_brings_its_python_and_holds_no_secret(site):
    # The lab sees only the machine's temporary folder, so the program and the authorities that it trusts go there.
    shutil.copy(micromamba(), site.kit)
    authorities = shutil.copy("/etc/ssl/certs/ca-certificates.crt", site.kit)
    env = {"PATH": f"{PATH}:{site.kit}", "HOME": str(site.kit), "MAMBA_SSL_VERIFY": authorities}
    site.run(*blocks("An old system Python"), env=env)
    job = start_management_host(site)
    make_image, deliver_credentials = blocks("Diskless nodes")
    site.run("mkdir $IMAGE; ssh node1 tar -C / -c etc/passwd etc/group | tar -C $IMAGE -x")
    site.run(blocks("7.")[0] + make_image)
    site.run("test -L $IMAGE/etc/systemd/system/multi-user.target.wants/nodetide-agent.service")
    assert site.run("grep -rlFf passwords/hpc-agent.password $IMAGE /etc/nodetide") == "/etc/nodetide/agent.env\n"

    for node in site.lab.nodes:
        site.run(f"tar -C $IMAGE -c opt etc/nodetide etc/systemd etc/passwd etc/group | ssh {node} tar -C / -x")
    site.run(deliver_credentials)
    for node in site.lab.nodes:
        site.run(f"ssh {node} systemctl enable --now nodetide-agent")
    check_that_it_works(site, job)
    assert site.processes()["node1-nodetide-agent"].exe().startswith("/opt/nodetide/")
    assert site.lab.run("ls", "/run/nodetide-agent").stdout
    assert site.lab.run("test", "-e", "/var/lib/nodetide-agent", check=False).returncode == 1
