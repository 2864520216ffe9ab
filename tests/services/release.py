"""The source of an earlier release, from git's history."""

import subprocess

import pytest

from tests.services.roots import CHECKOUT

FIRST_RELEASE = "ba5ff82"


def unpack_first_release(folder):
    archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs commit {FIRST_RELEASE}, which is release 0.1.0, in git's history")
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def first_release_path(folder):
    """Return the PYTHONPATH that runs release 0.1.0 in place of the checkout."""
    source = unpack_first_release(folder)
    return ":".join(str(source / each) for each in ("", "agent", "consumers", "schemas"))
