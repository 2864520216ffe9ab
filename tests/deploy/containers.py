"""Runs a container's arguments, environment and files as a plain process. Only paths and addresses are changed."""

import base64
import os
import re
import sys

import httpx

from tests.deploy.manual import swapped
from tests.services.processes import Process, free_port

NODE = "worker-1"
PROBES = ("startupProbe", "livenessProbe", "readinessProbe")

# In a mount namespace of its own: keep the folders named before `--` writable, and nothing else on their file system.
_READ_ONLY = """
while [ "$1" != -- ]; do mount --bind "$1" "$1"; shift; done; shift
mount -o remount,bind,ro "$(stat -c %m .)"
exec "$@"
"""


class Container:
    """`folder` stands for the container's root. Each port of `ports` is moved to a free one on loopback."""

    def __init__(self, folder, swaps, ports):
        self.folder = folder
        self.ports = {port: free_port() for port in ports}
        self.process = None
        self._swaps = swaps | {f"0.0.0.0:{port}": f"127.0.0.1:{free}" for port, free in self.ports.items()}
        self._mounts, self._writable = [], []
        folder.mkdir(parents=True)

    def _mount(self, path):
        self._mounts.append(path)
        place = self.folder / path.lstrip("/")
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

    def mount_host(self, path, source):
        self._mount(path).symlink_to(source)

    def mount_empty(self, path):
        self._writable.append(self._mount(path))
        self._writable[-1].mkdir()

    def mount_files(self, path, files):
        place = self._mount(path)
        place.mkdir()
        for name, text in files.items():
            (place / name).write_text(self._move(text) if name.endswith(".toml") else text)

    def _move(self, text):
        text = re.sub(r'(^|")(?=/(etc|run|var|host)\b)', rf"\1{self.folder}", swapped(text, self._swaps))
        assert not re.search(r"0\.0\.0\.0|example\.org", re.sub(r"#.*", "", text)), f"an address is left in {text}"
        return text

    def start(self, args, env):
        for path in (value for value in env.values() if value.startswith("/")):
            assert any(path.startswith(mount) or mount.startswith(path) for mount in self._mounts), f"no mount: {path}"
        command = [sys.executable, "-m", "nodetide", *map(self._move, args)]
        if os.geteuid() == 0:
            command = ["unshare", "--mount", "sh", "-ec", _READ_ONLY, "sh", *self._writable, "--", *command]
        env = {name: self._move(value) for name, value in env.items()}
        env |= {"PATH": os.defpath + ":/usr/sbin", "HOME": str(self.folder)}
        self.process = Process(command, self.folder / "log", cwd=self.folder, env=env)

    def get(self, port, path, **options):
        return httpx.get(f"http://127.0.0.1:{self.ports[port]}{path}", trust_env=False, **options).raise_for_status()

    def wait_for(self, port, path):
        self.process.wait_until(lambda: self.get(port, path), what=f"{path} to pass", ignore=httpx.HTTPError)


def secret_data(secret):
    return {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}


class Pod(Container):
    """The nodetide container of a workload. `objects` holds its namespace's Secrets and ConfigMaps by kind and name."""

    def __init__(self, folder, swaps, workload, objects):
        spec = workload["spec"]["template"]["spec"]
        (self.spec,) = spec["containers"]
        self._objects = objects
        self.named_ports = {port["name"]: port["containerPort"] for port in self.spec.get("ports", ())}
        super().__init__(folder, swaps, self.named_ports.values())
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        for mount in self.spec["volumeMounts"]:
            self._mount_volume(mount, volumes[mount["name"]])

    def _secret(self, name, optional):
        return {} if optional and ("Secret", name) not in self._objects else secret_data(self._objects["Secret", name])

    def _mount_volume(self, mount, volume):
        path = mount["mountPath"]
        if secret := volume.get("secret"):
            self.mount_files(path, self._secret(secret["secretName"], secret.get("optional")))
        elif "configMap" in volume:
            self.mount_files(path, self._objects["ConfigMap", volume["configMap"]["name"]]["data"])
        elif mount.get("readOnly"):
            self.mount_host(path, volume["hostPath"]["path"])
        else:
            self.mount_empty(path)

    def _value(self, variable):
        source = variable.get("valueFrom", {})
        if key := source.get("secretKeyRef"):
            return self._secret(key["name"], key.get("optional")).get(key["key"])
        if field := source.get("fieldRef"):
            return {"spec.nodeName": NODE}[field["fieldPath"]]
        return variable["value"]

    def run(self):
        env = {variable["name"]: self._value(variable) for variable in self.spec["env"]}
        self.start(self.spec["args"], {name: value for name, value in env.items() if value is not None})

    def pass_probes(self):
        for probe in PROBES:
            request = self.spec[probe]["httpGet"]
            self.wait_for(self.named_ports[request["port"]], request["path"])
