"""The image by itself. test_kubernetes.py runs every role from it."""

import pytest

from nodetide_schemas.version import __version__
from tests.services.processes import run_checked

pytestmark = pytest.mark.full


def shell(image, script):
    return run_checked(image.command("-ec", script, options=["--entrypoint=sh"])).stdout


def test_it_is_the_command_and_says_how_to_use_it(image):
    assert __version__ in run_checked(image.command("--version")).stdout
    assert "Usage: nodetide" in run_checked(image.command()).stdout


def test_it_runs_as_its_own_user_who_can_change_only_their_home(image):
    assert shell(image, "id") == "uid=64430(nodetide) gid=64430(nodetide) groups=64430(nodetide)\n"
    assert shell(image, "find /opt /var/lib/nodetide -writable") == "/var/lib/nodetide\n"


def test_it_has_the_database_and_gpu_drivers_and_no_sources(image):
    assert shell(image, "python -c 'import psycopg, pymysql, pynvml'; test ! -e /source; echo ok") == "ok\n"
