"""docs/kubernetes.md against a real API server, and then each of its containers in the image, on real Kafka."""

import json
import os
import shutil
from contextlib import ExitStack, contextmanager

import httpx
import psycopg
import pytest
import yaml

from tests.delivery.secure_kafka import SecureKafka
from tests.deploy.containers import NODE, ComposeService, Pod, secret_data
from tests.deploy.manual import ROOT, bash, code_blocks, swapped
from tests.deploy.operator_kinds import DEFINITIONS
from tests.services import kafka as kafka_service
from tests.services.kubernetes import ApiServer, program
from tests.services.processes import Process, free_port, is_listening, run_checked, wait_until

pytestmark = pytest.mark.full

WORKLOADS = "deployments,daemonsets,statefulsets,jobs"


def as_list(objects):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})


@pytest.fixture
def api(tmp_path_factory):
    with ApiServer(tmp_path_factory.mktemp("kubernetes")) as server:
        server.kubectl("apply", "-f-", input=as_list(DEFINITIONS))
        server.kubectl("wait", "--for=condition=Established", "--timeout=120s", "crd", "--all")
        server.kubectl("create", "namespace", "monitoring")
        (server.directory / "k8s").symlink_to(ROOT / "k8s")
        yield server


def follow(api, script):
    env = {"PATH": f"{program('kubectl').parent}:{os.defpath}", "KUBECONFIG": "kubeconfig", "HOME": str(api.directory)}
    result = run_checked(bash(script), cwd=api.directory, env=env)
    assert "Warning" not in result.stderr  # such as one from Pod Security


def read(api, kinds, *where):
    return json.loads(api.kubectl("get", kinds, *(where or ["--all-namespaces"]), "-ojson").stdout)["items"]


def try_pod(api, workload, namespace):
    """Pod Security refuses only pods, and no controller runs here to make them."""
    spec = workload["spec"]["template"]["spec"]
    claims = [{"name": claim["metadata"]["name"]} for claim in workload["spec"].get("volumeClaimTemplates", ())]
    spec = spec | {"volumes": spec["volumes"] + claims}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial", "namespace": namespace}, "spec": spec}
    api.kubectl("create", "serviceaccount", "default", "-n", namespace, check=False)
    return api.kubectl("create", "--dry-run=server", "-f-", input=json.dumps(pod), check=False)


def check_manifests(api, overlay):
    built = run_checked([program("kustomize"), "build", ROOT / "k8s/overlays" / overlay]).stdout
    strictly = ["apply", "--server-side", "--force-conflicts", "--dry-run=server", "--validate=strict", "-f-"]
    api.kubectl(*strictly, input=built)
    for right in {"hostPID", "readOnlyRootFilesystem", "honorLabels", "maxReplicaCount"} & set(
        built.replace(":", "").split()
    ):
        assert f"{right}x" in api.kubectl(*strictly, input=built.replace(right, f"{right}x"), check=False).stderr

    workloads = read(api, WORKLOADS)
    for workload in workloads:
        result = try_pod(api, workload, workload["metadata"]["namespace"])
        assert result.returncode == 0, result.stderr
        spec = workload["spec"]["template"]["spec"]
        assert spec["enableServiceLinks"] is False and spec["securityContext"]["runAsNonRoot"]
        assert all(container["securityContext"]["readOnlyRootFilesystem"] for container in spec["containers"])
    check_selectors(yaml.safe_load_all(built), [workload["spec"]["template"] for workload in workloads])


def check_selectors(objects, pods):
    """The API server accepts a selector that matches nothing."""
    for item in objects:
        if item["kind"] in ("Service", "PodDisruptionBudget"):
            wanted = item["spec"]["selector"].get("matchLabels", item["spec"]["selector"])
            assert sum(wanted.items() <= pod["metadata"]["labels"].items() for pod in pods) == 1, item["metadata"]


@contextmanager
def running(api, image, folder, swaps):
    """Run the Job to its end, and then every other nodetide container until its probes pass."""
    pods = {}
    for workload in read(api, WORKLOADS, "--all-namespaces", "-lapp.kubernetes.io/name=nodetide"):
        role = workload["metadata"]["name"].removeprefix("nodetide-")
        found = read(api, "secrets,configmaps", "-n", workload["metadata"]["namespace"])
        objects = {(it["kind"], it["metadata"]["name"]): it for it in found}
        pods[role] = Pod(image, folder / role, swaps, workload, objects)
    with started(pods):
        for role in pods.keys() - {"agent"}:
            pods[role].pass_probes()
        yield pods


@contextmanager
def started(containers):
    topics = containers.pop("topics")
    topics.run()
    with topics.process:
        assert topics.process.wait(120) == 0, topics.process.output()
    with ExitStack() as stack:
        for container in containers.values():
            container.run()
            stack.callback(container.process.stop)  # podman passes on SIGTERM, but could not pass on SIGKILL
            stack.callback(lambda process=container.process: print(process.command[-3:], process.output()))
        yield
        for container in containers.values():
            container.process.popen.terminate()
        for container in containers.values():
            assert container.process.wait() == 0
            assert "Traceback" not in container.process.output()
            assert "Read-only" not in container.process.output()


def credentials(api):
    (secret,) = read(api, "secrets", "-nnodetide", "--field-selector=metadata.name=serve")
    return secret_data(secret)


def wait_for_node(serve, node, password, store):
    def is_stored():
        with psycopg.connect(store) as db:
            return db.execute("SELECT 1 FROM node_samples WHERE node = %s", [node]).fetchone()

    def is_up():
        return serve.get(8433, "/api/v1/nodes", auth=("admin", password), params={"name": node, "up": True}).json()

    wait_until(lambda: is_up().get("items"), what="the node to be up", ignore=httpx.HTTPError)
    wait_until(is_stored, what="a stored sample", ignore=psycopg.Error)
    with pytest.raises(httpx.HTTPStatusError, match="401"):
        serve.get(8433, "/api/v1/nodes")


@pytest.fixture(scope="module")
def trial_kafka(tmp_path_factory):
    """The trial's broker, from its own command and properties."""
    folder, port = tmp_path_factory.mktemp("trial-kafka"), free_port(2)
    broker, *_ = yaml.safe_load_all((ROOT / "k8s/overlays/trial/kafka.yaml").read_text())
    command = broker["spec"]["template"]["spec"]["containers"][0]["command"]
    assert command == yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]["kafka"]["command"]
    swaps = {
        "0.0.0.0:9092": f"127.0.0.1:{port}",
        "kafka.nodetide:9092": f"127.0.0.1:{port}",
        "127.0.0.1:9093": f"127.0.0.1:{port + 1}",
        "/var/lib/kafka": folder,
        "/etc/trial": folder,
        "/opt/kafka/libs": kafka_service._jars(),
        "java ": " ".join([kafka_service._java(), *kafka_service.QUICK_START, ""]),
    }
    properties = (ROOT / "k8s/overlays/trial/server.properties").read_text()
    (folder / "server.properties").write_text(swapped(properties, swaps))
    with Process([swapped(word, swaps) for word in command], folder / "log") as process:
        process.wait_until(lambda: is_listening(port), 240, "the broker")
        yield f"127.0.0.1:{port}"


@pytest.fixture(scope="module")
def secure_kafka(tmp_path_factory):
    with SecureKafka(tmp_path_factory.mktemp("secure-kafka")) as server:
        yield server


def test_the_trial(api, image, trial_kafka, postgres_url, tmp_path):
    follow(api, code_blocks("kubernetes.md", "A trial")[0])
    check_manifests(api, "trial")
    swaps = {"kafka.nodetide:9092": trial_kafka, "postgresql://nodetide@postgres.nodetide:5432/nodetide": postgres_url}
    with running(api, image, tmp_path, swaps) as pods:
        assert pods.keys() == {"agent", "serve", "detect", "sink"}
        wait_for_node(pods["serve"], NODE, credentials(api)["password"], postgres_url)

    (agent,) = read(api, "daemonsets")
    api.kubectl("label", "namespace", "monitoring", "pod-security.kubernetes.io/enforce=baseline")
    refusal = try_pod(api, agent, "monitoring").stderr
    assert "hostPID" in refusal and "hostPath" in refusal


def prepare_production(api, secure_kafka, postgres_url):
    """Put down the files that the page asks for, and return the addresses that replace its examples."""
    shutil.copy(secure_kafka.ca_file, api.directory)
    shutil.copytree(secure_kafka.password_file("agent").parent, api.directory / "passwords")
    (api.directory / "database.password").write_text("any password\n")
    return {
        "kafka1.example.org:9093": secure_kafka.passwords_address,
        "postgresql://nodetide@db.example.org:5432/nodetide": postgres_url,
    }


def test_consumers_for_agents_on_bare_metal(api, image, secure_kafka, postgres_url, nodetide, tmp_path):
    swaps = prepare_production(api, secure_kafka, postgres_url)
    follow(api, code_blocks("kubernetes.md", "Production")[0].replace("overlays/production", "overlays/consumers"))
    check_manifests(api, "consumers")
    with running(api, image, tmp_path, swaps) as pods:
        assert pods.keys() == {"serve", "detect", "sink"}
        nodetide.start("agent", "--node=metal-1", env=secure_kafka.with_password("agent"))
        wait_for_node(pods["serve"], "metal-1", credentials(api)["password"], postgres_url)


def test_the_large_overlay_scales_the_consumers(api, image, secure_kafka, postgres_url, tmp_path):
    swaps = prepare_production(api, secure_kafka, postgres_url)
    follow(api, code_blocks("kubernetes.md", "Production")[0].replace("overlays/production", "overlays/large"))
    check_manifests(api, "large")
    replicas = {each["metadata"]["name"]: each["spec"]["replicas"] for each in read(api, "deployments")}
    assert (replicas["nodetide-serve"], replicas["nodetide-detect"]) == (3, 8)
    with running(api, image, tmp_path, swaps) as pods:
        assert pods.keys() == {"serve", "detect", "sink"}


def test_production(api, image, secure_kafka, postgres_url, slurm, tmp_path):
    swaps = prepare_production(api, secure_kafka, postgres_url) | {
        "https://slurm.example.org:6820": slurm.rest_url,
        "slurmdb.example.org:3306": f"127.0.0.1:{slurm.port}",
    }
    (api.directory / "slurm.token").write_text(slurm.token())
    (api.directory / "slurmdb.password").write_text("reader")
    follow(api, "".join(code_blocks("kubernetes.md", "Production")))
    check_manifests(api, "production")
    with running(api, image, tmp_path, swaps) as pods:
        assert pods.keys() == {"agent", "poll", "serve", "detect", "sink"}
        secret = credentials(api)
        wait_for_node(pods["serve"], NODE, secret["password"], postgres_url)

        (monitor,) = read(api, "servicemonitors", "-nnodetide", "--field-selector=metadata.name=nodetide-serve")
        token = secret[monitor["spec"]["endpoints"][0]["authorization"]["credentials"]["key"]]
        bearer = {"Authorization": f"Bearer {token}"}
        polled = 'nodetide_scheduler_source_up{cluster="hpc",source="jobs"} 1'
        wait_until(lambda: polled in pods["serve"].get(8433, "/metrics", headers=bearer).text, what="a poll")
        wait_until((pods["poll"].folder / "var/lib/nodetide/checkpoint.json").exists, what="accounting to be read")
    assert secure_kafka.refusals() == []


def test_compose(image, trial_kafka, postgres_url, tmp_path):
    shutil.copy(ROOT / "compose.yaml", tmp_path)
    script = code_blocks("kubernetes.md", "Compose")[0]
    script = script.replace("docker compose up --build", f"{program('docker-compose')} config --format json")
    services = json.loads(run_checked(bash(script), cwd=tmp_path).stdout)["services"]
    swaps = {"kafka.nodetide:9092": trial_kafka, "postgresql://nodetide@postgres:5432/nodetide": postgres_url}
    ours = {name: service for name, service in services.items() if "build" in service}
    containers = {name: ComposeService(image, tmp_path / name, swaps, service) for name, service in ours.items()}
    with started(containers):
        containers["serve"].wait_for(8433, "/readyz")
        password = services["serve"]["environment"]["NODETIDE_SERVE_PASSWORD"]
        wait_for_node(containers["serve"], os.uname().nodename.partition(".")[0], password, postgres_url)
