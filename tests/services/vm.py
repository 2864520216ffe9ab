"""A machine with cgroup v2 and real systemd: Debian sid under QEMU's software emulation, so it needs no KVM."""

import base64
import json
import os
import secrets
import shutil
import socket
import subprocess
from pathlib import Path

from tests.services.kubernetes import program
from tests.services.processes import Process, Service, Unavailable, find_program, run_checked, wait_until
from tests.services.roots import debian_root

SCRIPT = Path(__file__).with_name("vm-lab")
NEEDED = (
    "vmlinuz",
    "usr/bin/busybox",
    "usr/bin/containerd",
    "usr/bin/psql",
    "usr/sbin/condor_master",
    "usr/sbin/qemu-ga",
    "usr/sbin/slurmd",
)
# The second processor is off until a test needs it: on a busy machine, two spend much time waiting for each other.
KERNEL_OPTIONS = (
    "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1 net.ifnames=0 mitigations=off maxcpus=1"
    " lsm=yama cryptomgr.notests systemd.getty_auto=no systemd.firstboot=off systemd.service_watchdogs=no"
)


def _bash(script):
    return ["bash", "-euo", "pipefail", "-c", script]


class Guest(Service):
    """`prepare` changes its files before `start` boots it. `run` also works on a guest that another process started.

    Each of `ports` on the guest's loopback leads to the same port on this machine's. It can reach nothing else.
    """

    def __init__(self, directory, ports=()):
        if os.geteuid() != 0:
            raise Unavailable("the guest's disk can be made only by root")
        self.directory = Path(directory).absolute()
        self.process = None
        self._ports = ports
        self._root = debian_root("sid", *NEEDED)
        self._qemu = find_program("qemu-system-x86_64", "qemu-system-x86")
        self._socat = find_program("socat", "socat")
        find_program("mke2fs", "e2fsprogs")

    def file(self, path):
        """Where to put a file before the start, or to read one that `prepare` wrote, by its path in the guest."""
        place = self.directory / "files" / path.lstrip("/")
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

    def prepare(self, script):
        """Run a script on the guest's files, but on this machine, which is many times faster and has a network."""
        return run_checked([SCRIPT, "prepare", self.directory, self._root, *_bash(script)], timeout=900).stdout

    def start(self):
        shutil.copy(program("kubelet"), self.file("/srv/kubelet"))
        shutil.copy(SCRIPT.with_name("guest-setup"), self.file("/srv/guest-setup"))
        self.prepare(f"/srv/guest-setup {' '.join(map(str, self._ports))}")
        run_checked([SCRIPT, "pack", self.directory, self._root], timeout=900)
        self.process = Process(self._qemu_command(), self.directory / "console.log", cwd=self.directory)
        self.process.wait_until(lambda: self._ask("guest-ping", timeout=5) == {}, 900, "it to boot", ignore=OSError)
        self.run("systemctl start multi-user.target", timeout=900)

    def _qemu_command(self):
        # With `cmd:` QEMU makes a connection for each of the guest's. With `tcp:` they would all share one.
        forwards = (f",guestfwd=tcp:10.0.2.100:{n}-cmd:{self._socat} - TCP4:127.0.0.1:{n}" for n in self._ports)
        return [
            *(self._qemu, "-accel", "tcg", "-m", 3072, "-smp", 2, "-nodefaults", "-display", "none", "-no-reboot"),
            *("-kernel", self._root / "vmlinuz", "-append", KERNEL_OPTIONS, "-serial", "stdio"),
            # Debian's cloud kernel has NVMe and ext4 built in, so it needs no initramfs.
            *("-drive", "file=disk,format=raw,if=none,id=disk,cache=unsafe", "-device", "nvme,drive=disk,serial=lab"),
            *("-nic", f"user,model=virtio-net-pci,restrict=on,ipv6=off{''.join(forwards)}"),
            *("-chardev", "socket,id=agent,path=agent.socket,server=on,wait=off", "-device", "virtio-serial"),
            *("-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0"),
        ]

    def stop(self):
        if self.process:
            self.process.kill()

    def _ask(self, command, arguments=None, timeout=300):
        """Ask QEMU's guest agent. Its line may still hold an answer to an earlier client, so each request has an id."""
        request = {"execute": command, "arguments": arguments or {}, "id": secrets.token_hex(8)}
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(timeout)
            link.connect(str(self.directory / "agent.socket"))
            link.sendall(json.dumps(request).encode() + b"\n")
            with link.makefile(errors="replace") as lines:
                answer = next((json.loads(line) for line in lines if request["id"] in line), None)
        if answer is None or "error" in answer:
            raise ConnectionError(f"the guest agent did not do {command}: {answer}")
        return answer["return"]

    def run(self, script, *, user="root", input=b"", check=True, timeout=300):
        """Run a bash script in the guest, from the user's home folder, and return its CompletedProcess."""
        home = "/root" if user == "root" else f"/home/{user}"
        words = [f"--reuid={user}", f"--regid={user}", "--init-groups", "--reset-env", "env", "-C", home]
        request = {"path": "setpriv", "arg": [*words, *_bash(script)], "capture-output": True}
        if input:
            request["input-data"] = base64.b64encode(input).decode()
        started = self._ask("guest-exec", request)

        def ended():
            status = self._ask("guest-exec-status", started)
            return status["exited"] and status

        status = wait_until(ended, timeout, f"the guest to run {script!r}")
        out, err = (base64.b64decode(status.get(key, "")).decode(errors="replace") for key in ("out-data", "err-data"))
        result = subprocess.CompletedProcess(script, status.get("exitcode", -status.get("signal", 0)), out, err)
        if check and result.returncode != 0:
            raise RuntimeError(f"in the guest, {script!r} exited with {result.returncode}:\n{out}{err}")
        return result
