"""ARC's own information provider, from Debian's nordugrid-arc-arex, with the shipped module in place of its own."""

import json
import os
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.deploy.manual import ROOT, code_blocks
from tests.services.condor import RUNNING

COLLECT = """
use LRMSInfo; use JSON::XS;
LogUtils::level('DEBUG');
print encode_json(LRMSInfo::collect(decode_json(join '', <STDIN>)));
"""
ARC_CONF = """
[common]
hostname = node1
x509_cert_dir = {folder}
[mapping]
[lrms]
lrms = slurm
[arex]
controldir = {folder}/control
sessiondir = {folder}/session
[infosys]
logfile = {folder}/infoprovider.log
loglevel = 3
[infosys/glue2]
[infosys/cluster]
[queue:cpu]
[queue:gpu]
"""


def with_module(lab, name, *command, **options):
    """Install the module by the manual's commands, in a view of the lab's files that only this command has."""
    install = code_blocks("lrms-info.md", "In ARC's A-REX")[0].replace("SLURMmod", name)
    script = f"""
        mount -t tmpfs tmpfs /mnt
        for folder in /usr/share/arc /var/lib/dpkg; do
            mkdir -p /mnt$folder/{{upper,work}}
            mount -t overlay -o lowerdir=$folder,upperdir=/mnt$folder/upper,workdir=/mnt$folder/work overlay $folder
        done
        (cd {ROOT}; {install}) >/dev/null
        exec "$@"
    """
    path = f"PATH={Path(sys.executable).parent}:{os.defpath}:/usr/sbin"
    return lab.run("env", path, "unshare", "--mount", "bash", "-ec", script, "-", *command, **options)


def collect(lab, name, lrms, queues, jobs, **options):
    question = {"lrms": lrms, "loglevel": 3, "queues": {queue: {"users": ["bob"]} for queue in queues}, "jobs": jobs}
    return with_module(lab, name, "perl", "-wI/usr/share/arc", "-e", COLLECT, input=json.dumps(question), **options)


def test_arcs_checker_accepts_the_description_of_slurm_with_no_warning(slurm):
    running = slurm.sbatch("sleep 600", "-N2", "-n3", "-p", "cpu", "-t", "20", "-J", 'å "x" $(id) \'')
    held = slurm.sbatch("true", "--hold", "-c2", "-p", "gpu", user="bob")
    slurm.wait_for_state(running, "RUNNING")

    result = collect(slurm, "SLURMmod", "slurm", ["cpu", "gpu"], [running, held, "999999"])

    assert result.stderr == ""
    info = json.loads(result.stdout)
    # ARC's own module gives 0 for the queued CPUs and the queue length, and Q for a held job.
    assert (info["cluster"]["usedcpus"], info["cluster"]["queuedcpus"]) == (3, 2)
    assert info["queues"]["gpu"]["users"]["bob"]["queuelength"] == 1
    assert {name: job["status"] for name, job in info["jobs"].items()} == {
        running: "R",
        held: "H",
        "999999": "EXECUTED",
    }
    assert info["jobs"][running]["comment"] == ['å "x" $(id) \'']


def test_the_glue_document_that_a_rex_publishes_agrees_with_slurm(slurm, tmp_path):
    for folder in ("control", "session"):
        (tmp_path / folder).mkdir()
    (tmp_path / "arc.conf").write_text(ARC_CONF.format(folder=tmp_path))
    slurm.sbatch("true", "--hold", "--array=1-3", "-p", "gpu")

    result = with_module(slurm, "SLURMmod", "/usr/share/arc/CEinfo.pl", "--config", tmp_path / "arc.conf")

    assert not re.findall(r".*(?:LRMSInfo|nodetide): (?:WARNING|ERROR).*", (tmp_path / "infoprovider.log").read_text())
    glue = ElementTree.fromstring(result.stdout)

    def published(kind, field):
        return {
            each.findtext("{*}Name"): int(each.findtext(f"{{*}}{field}")) for each in glue.iterfind(f".//{{*}}{kind}")
        }

    mebibytes = [slurm.run("sinfo", "-hN", "-p", queue, "-o", "%m").stdout.split() for queue in ("cpu", "gpu")]
    nodes, memory = (
        published("ExecutionEnvironment", field).values() for field in ("TotalInstances", "MainMemorySize")
    )
    assert set(zip(nodes, memory, strict=True)) == {(len(each), min(map(int, each))) for each in mebibytes}
    assert published("ComputingShare", "LocalWaitingJobs") == {"cpu": 0, "gpu": 3}


@pytest.mark.full
def test_arc_is_given_an_error_and_no_description_while_slurm_is_down(slurm):
    slurm.stop_controller()
    try:
        result = collect(slurm, "SLURMmod", "slurm", ["cpu"], ["1"], check=False)
    finally:
        slurm.start_controller()
    assert (result.returncode, result.stdout) == (1, "")
    assert "cannot read the scheduler's" in result.stderr


def test_arcs_checker_accepts_htcondor_and_its_jobs_are_found_by_arcs_ids(condor):
    cluster = condor.submit("sleep 600", "request_cpus=2")
    condor.wait_for_state(cluster, RUNNING)

    result = collect(condor, "CONDORmod", "condor", ["grid"], [f"{cluster}.node1.example.org"])

    assert result.stderr == ""
    (job,) = json.loads(result.stdout)["jobs"].values()
    assert (job["status"], job["cpus"]) == ("R", 2)
