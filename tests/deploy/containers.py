"""Runs the image as a Compose service or a pod's container would. Only addresses and the host's folders are changed."""

import base64
import os
import re
from pathlib import Path

import httpx

from tests.deploy.manual import swapped
from tests.services.processes import Process, free_port, run_checked

NODE = "worker-1"
PROBES = ("startupProbe", "livenessProbe", "readinessProbe")


class Container:
    """`folder` holds its volumes, each under its path. Each port of `ports` is moved to a free one on loopback."""

    def __init__(self, image, folder, swaps, ports):
        self.folder = folder
        self.ports = {port: free_port() for port in ports}
        self.process = None
        self._image = image
        self._swaps = swaps | {f"0.0.0.0:{port}": f"127.0.0.1:{free}" for port, free in self.ports.items()}
        folder.mkdir(parents=True)

    def _move(self, text):
        text = swapped(text, self._swaps)
        assert not re.search(r"0\.0\.0\.0|example\.org", re.sub(r"#.*", "", text)), f"an address is left in {text}"
        return text

    def _start(self, args, env, options):
        options = [*options, *(f"--env={name}={self._move(value)}" for name, value in env.items())]
        self.process = Process(self._image.command(*map(self._move, args), options=options), self.folder / "log")

    def get(self, port, path, **options):
        return httpx.get(f"http://127.0.0.1:{self.ports[port]}{path}", trust_env=False, **options).raise_for_status()

    def wait_for(self, port, path):
        self.process.wait_until(lambda: self.get(port, path), what=f"{path} to pass", ignore=httpx.HTTPError)


class ComposeService(Container):
    """`service` is as `docker compose config` prints it."""

    def __init__(self, image, folder, swaps, service):
        super().__init__(image, folder, swaps, [port["target"] for port in service.get("ports", ())])
        self._service = service

    def run(self):
        service = self._service
        options = [f"--read-only={service['read_only']}"]
        options += [f"--cap-drop={name}" for name in service["cap_drop"]]
        options += [f"--security-opt={option.replace(':', '=')}" for option in service["security_opt"]]
        options += [f"--{namespace}={service[namespace]}" for namespace in ("pid", "uts") if namespace in service]
        for volume in service.get("volumes", ()):
            options.append(
                f"--volume={volume['source']}:{volume['target']}:{'ro' if volume.get('read_only') else 'rw'}"
            )
        self._start(service["command"], service["environment"], options)


def secret_data(secret):
    return {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}


class Pod(Container):
    """A workload's containers. `objects` holds its namespace's Secrets and ConfigMaps by kind and name."""

    def __init__(self, image, folder, swaps, workload, objects):
        self._pod = workload["spec"]["template"]["spec"]
        (self.spec,) = self._pod["containers"]
        self._objects = objects
        self.named_ports = {port["name"]: port["containerPort"] for port in self.spec.get("ports", ())}
        super().__init__(image, folder, swaps, self.named_ports.values())
        paths = {mount["name"]: mount["mountPath"] for mount in self.spec["volumeMounts"]}
        self._volumes = {it["name"]: self._make_volume(it, paths[it["name"]]) for it in self._pod["volumes"]}

    def _secret(self, name, optional):
        return {} if optional and ("Secret", name) not in self._objects else secret_data(self._objects["Secret", name])

    def _make_volume(self, volume, path):
        """Return the folder to mount, with the owners and modes that a kubelet gives it."""
        place = self.folder / path.lstrip("/")
        place.mkdir(parents=True)
        if host := volume.get("hostPath"):
            return Path(host["path"]) if host["path"] in ("/proc", "/sys", "/etc/passwd") else place
        group = self._pod["securityContext"]["fsGroup"]
        os.chown(place, 0, group)
        place.chmod(0o2775)
        if source := volume.get("secret"):
            files = self._secret(source["secretName"], source.get("optional"))
        elif source := volume.get("configMap"):
            files = {
                name: self._move(text) for name, text in self._objects["ConfigMap", source["name"]]["data"].items()
            }
        else:
            files = {}
        for name, text in files.items():
            (place / name).write_text(text)
            (place / name).chmod(source["defaultMode"])
        return place

    def _value(self, variable):
        source = variable.get("valueFrom", {})
        if key := source.get("secretKeyRef"):
            return self._secret(key["name"], key.get("optional")).get(key["key"])
        if field := source.get("fieldRef"):
            return {"spec.nodeName": NODE}[field["fieldPath"]]
        return variable["value"]

    def _options(self, container):
        security = self._pod["securityContext"] | container["securityContext"]
        options = [f"--user={security['runAsUser']}:{security['runAsGroup']}", f"--group-add={security['fsGroup']}"]
        options += [f"--read-only={security['readOnlyRootFilesystem']}"]
        options += [f"--cap-{change}={name}" for change, names in security["capabilities"].items() for name in names]
        if not security["allowPrivilegeEscalation"]:
            options.append("--security-opt=no-new-privileges")
        if self._pod.get("hostPID"):
            options.append("--pid=host")
        for mount in container["volumeMounts"]:
            access = "ro" if mount.get("readOnly") else "rw"
            options.append(f"--volume={self._volumes[mount['name']]}:{mount['mountPath']}:{access}")
        return options

    def run(self):
        for container in self._pod.get("initContainers", ()):
            program, *args = container["command"]
            run_checked(self._image.command(*args, options=[*self._options(container), f"--entrypoint={program}"]))
        env = {variable["name"]: self._value(variable) for variable in self.spec["env"]}
        env = {name: value for name, value in env.items() if value is not None}
        self._start(self.spec["args"], env, self._options(self.spec))

    def pass_probes(self):
        for probe in PROBES:
            request = self.spec[probe]["httpGet"]
            self.wait_for(self.named_ports[request["port"]], request["path"])
