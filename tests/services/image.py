"""The Dockerfile's image, built by buildah and run by podman, with no daemon and no image registry. It needs root.

The base image is a minimal Debian 12 with Python 3.11, under the name that the Dockerfile asks for.
"""

import os
from pathlib import Path

from tests.services.processes import Service, Unavailable, find_program, run_checked
from tests.services.roots import CHECKOUT, debian_root

NAME = "localhost/nodetide"
BASE = "docker.io/library/python:3.11-slim"
AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"
# The defaults may be above this machine's own limits, which even root is not always allowed to raise.
LIMITS = ("--ulimit=nofile=1024:1024", "--ulimit=nproc=4096:4096")


class Image(Service):
    """`directory` holds the images and the containers, apart from any others on the machine."""

    def __init__(self, directory):
        if os.geteuid() != 0:
            raise Unavailable("the image is built and run as root")
        self.directory = Path(directory).absolute()
        self._root = debian_root("python", "usr/bin/python")
        storage = ["--root", self.directory / "root", "--runroot", self.directory / "run", "--cgroup-manager=cgroupfs"]
        self._buildah = [find_program("buildah", "buildah"), *storage]
        self._podman = [find_program("podman", "podman"), *storage, "--tmpdir", self.directory / "tmp"]
        self._podman += ["--runtime", find_program("runc", "runc"), "--events-backend=none"]

    def start(self):
        base = self.directory / "base.tar"
        run_checked(["tar", "-cf", base, "-C", self._root, "--exclude=./var/cache/apt", "--exclude=./var/lib/apt", "."])
        run_checked([*self._podman, "import", "--change", "ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin", base, BASE])
        base.unlink()
        # The build's pip trusts what this machine trusts, and none of that stays in the image.
        options = ["--isolation=chroot", "--network=host", "--pull=never", f"--volume={AUTHORITIES}:{AUTHORITIES}:ro"]
        run_checked([*self._buildah, "build", *options, *LIMITS, "--tag", NAME, CHECKOUT], timeout=600)

    def stop(self):
        run_checked([*self._podman, "rm", "--all", "--force", "--time=0"], check=False)
        run_checked(["umount", self.directory / "root/overlay"], check=False)

    def command(self, *arguments, options=()):
        """A command that runs a container on this machine's network. `options` are those of `podman run`."""
        # Unlike Docker and Kubernetes, podman would give a read-only container a /tmp, and name any unknown user.
        like_the_others = ["--read-only-tmpfs=false", "--passwd=false"]
        run = ["run", "--rm", "--pull=never", "--network=host", *LIMITS, *like_the_others]
        return [*self._podman, *run, *options, NAME, *arguments]
