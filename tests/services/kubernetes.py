"""A Kubernetes API server with no nodes, and the programs that read manifests, all from conda-forge."""

import json
import secrets
from pathlib import Path

from tests.services.conda import conda_programs
from tests.services.processes import Process, Service, find_program, free_port, run_checked

PACKAGES = ("kubernetes-server=1.34", "kubernetes-client=1.34", "etcd", "kustomize=5", "docker-compose")


def program(name):
    """The path of kubectl, kustomize or docker-compose."""
    return conda_programs("kubernetes", *PACKAGES) / name


class ApiServer(Service):
    """It validates and stores objects. Nothing acts on them."""

    def __init__(self, directory):
        self.directory = Path(directory).absolute()
        self._processes = []

    def kubectl(self, *args, **options):
        config = ["--kubeconfig", self.directory / "kubeconfig", "--cache-dir", self.directory / "cache"]
        return run_checked([program("kubectl"), *config, *args], **options)

    def _launch(self, name, flags):
        command = [program(name), *(f"--{flag}={value}" for flag, value in flags.items())]
        self._processes.append(Process(command, self.directory / f"{name}.log", cwd=self.directory))
        return self._processes[-1]

    def _write_credentials(self, url):
        token = secrets.token_hex(16)
        run_checked([find_program("openssl", "openssl"), "genrsa", "-out", self.directory / "accounts.key", "2048"])
        (self.directory / "tokens.csv").write_text(f"{token},test,1,system:masters\n")
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": "certs/apiserver.crt"}}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        (self.directory / "kubeconfig").write_text(json.dumps(config))

    def start(self):
        port = free_port(3)
        url, clients, peers = f"https://127.0.0.1:{port}", *(f"http://127.0.0.1:{port + n}" for n in (1, 2))
        self._write_credentials(url)
        etcd = {
            "data-dir": "etcd",
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
        }
        flags = {
            "etcd-servers": clients,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": port,
            "endpoint-reconciler-type": "none",
            "cert-dir": "certs",
            "service-cluster-ip-range": "10.0.0.0/24",
            "service-account-key-file": "accounts.key",
            "service-account-signing-key-file": "accounts.key",
            "service-account-issuer": url,
            "token-auth-file": "tokens.csv",
            "authorization-mode": "RBAC",
            "anonymous-auth": "false",
        }
        self._launch("etcd", etcd)
        server = self._launch("kube-apiserver", flags)
        server.wait_until(lambda: self.kubectl("get", "--raw", "/readyz"), what="readiness", ignore=RuntimeError)

    def stop(self):
        for process in reversed(self._processes):
            process.kill()
