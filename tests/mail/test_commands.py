"""`nodetide mail` and `nodetide digest`, against an SMTP server."""

import ssl
import subprocess
from contextlib import contextmanager

import pytest
from aiosmtpd.smtp import AuthResult

from nodetide_consumers.notify.smtp import Mail, Mailer, MailServerAway
from nodetide_consumers.store import open_store
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.settings.mail import MailSettings
from tests.history.make import HOUR, T0, finished
from tests.live.serving import example_live, serving
from tests.services.processes import find_program, free_port, wait_until
from tests.services.smtp import MailServer

NASTY = "=?utf-8?q?=0D=0ABcc:_x@evil.test?=\r\nBcc: y@evil.test\n.\n\x1b[2Jé Began"
NASTY_AS_TEXT = r"=?utf-8?q?=0D=0ABcc:_x@evil.test?=\r\nBcc: y@evil.test\n.\n\x1b[2Jé Began"


@pytest.fixture
def env(smtp, tmp_path):
    settings = {"SERVER": smtp.address, "DOMAIN": "example.org", "SPOOL": str(tmp_path / "spool")}
    return {f"NODETIDE_MAIL_{name}": value for name, value in settings.items()}


@pytest.fixture
def url(tmp_path):
    open_store(url := f"sqlite:///{tmp_path}/history.db", "hpc").close()
    return url


def store_run(url, job_id="7", **fields):
    with open_store(url, "hpc") as store:
        store.write_runs([finished(job_id, **{"cpus": 200, "cpu_s": 3600, "name": NASTY} | fields)])


@contextmanager
def served(url):
    with serving(example_live(url, messages=[])) as client:
        yield ("--server", str(client.base_url))


def ended(job_id="7"):
    return f"Slurm Job_id={job_id} Name={NASTY} Ended, Run time 01:00:00, COMPLETED, ExitCode 0"


def wait_until_idle(tmp_path):
    wait_until(lambda: not list((tmp_path / "spool").glob("*.json")), what="the spool to empty")


def test_the_report_waits_for_the_data_and_the_mail_server_but_slurm_waits_for_neither(
    nodetide, smtp, env, url, tmp_path
):
    smtp.stop()
    with served(url) as server:
        nodetide.run("mail", *server, "-s", ended(), "ana,gone@example.org", env=env, check=True)
        nodetide.run(
            "mail",
            *server,
            "-s",
            "Slurm Job_id=8 Name=Ended Began, Queued time 00:00:01",
            "bo@x.org",
            env=env,
            check=True,
        )
        wait_until(lambda: "still trying" in (tmp_path / "spool/log").read_text(), what="a failed attempt")
        smtp.start()
        (began,) = smtp.wait_for(1)
        store_run(url)
        report = smtp.wait_for(2)[1]
        wait_until_idle(tmp_path)

    assert (began.recipients, began.get_content().strip()) == (["bo@x.org"], began["Subject"])
    assert (report.recipients, report["Subject"], report["Bcc"]) == (
        ["ana@example.org"],
        ended().replace(NASTY, NASTY_AS_TEXT),
        None,
    )
    assert (
        "1 of 200 CPUs" in report.get_content()
        and "Next time" in report.get_content()
        and "\x1b" not in report.get_content()
    )
    assert len(smtp.mails) == 2


def test_the_plain_notice_goes_when_there_is_no_report_to_be_had(nodetide, smtp, env, url, tmp_path):
    store_run(url)
    env |= {"NODETIDE_MAIL_WAIT": "0"}
    nowhere = ("--server", f"http://127.0.0.1:{free_port()}")
    with served(url) as server:
        nodetide.run("mail", *server, "-s", ended("404"), "unknown", env=env, check=True)
        nodetide.run("mail", *server, "-s", ended(), "not-anas-job", env=env | {"SLURM_JOB_USER": "bo"}, check=True)
        wait_until_idle(tmp_path)
    no_folder = {"NODETIDE_MAIL_SPOOL": "/proc/none"}
    nodetide.run("mail", *nowhere, "-s", ended(), "no-server", env=env | no_folder, check=True)

    assert [mail.get_content().strip() == mail["Subject"] for mail in smtp.wait_for(3)] == [True] * 3


def test_with_broken_settings_the_systems_mail_sends_the_notice(nodetide, tmp_path):
    (tmp_path / "mail").write_text('#!/bin/sh\necho "system mail: $*"\n')
    (tmp_path / "mail").chmod(0o755)
    done = nodetide.run(
        "mail", "-s", "Hello", "ana", env={"PATH": str(tmp_path), "NODETIDE_MAIL_SERVER": "no-port"}, check=True
    )
    assert done.stdout == "system mail: -s Hello -- ana\n" and "mail.server must be HOST:PORT" in done.stderr


def test_a_digest_reaches_each_wasteful_owner_once(nodetide, smtp, env, url, tmp_path):
    for number, user in enumerate(["ana", "bo", "cy", "di"]):
        store_run(
            url,
            str(number),
            user=user,
            mail_user="bo@lab.test" if user == "bo" else None,
            cpus=2 if user == "di" else 200,
        )
    (tmp_path / "site.toml").write_text('[mail]\nopt_out = ["cy"]\nadmins = ["ops@example.org"]\n')
    command = ("digest", "--config", str(tmp_path / "site.toml"), "--since", str(T0), "--until", str(T0 + HOUR))
    direct = ("--store", url, "--cluster", "hpc")

    preview = nodetide.run(*command, *direct, "--preview", env=env, check=True).stdout
    smtp.stop()
    assert "will be sent from" in nodetide.run(*command, *direct, env=env).stderr
    smtp.start()
    mails = {mail.recipients[0]: " ".join(mail.get_content().split()) for mail in smtp.wait_for(3)}
    wait_until_idle(tmp_path)
    with served(url) as server:
        again = nodetide.run(*command, *server, env=env, check=True).stdout

    assert (again, len(smtp.mails)) == ("0 digests sent; 3 had been sent before.\n", 3)
    assert mails.keys() == {"ana@example.org", "bo@lab.test", "ops@example.org"}
    assert (
        "left 199 core-hours unused" in mails["ana@example.org"] and "left 598 core-hours" in mails["ops@example.org"]
    )
    assert all(body in " ".join(preview.split()) for body in mails.values())


def test_a_password_goes_only_to_a_server_that_proves_who_it_is(tmp_path):
    cert, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 1"
    request += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [find_program("openssl", "openssl"), *request.split(), "-out", cert, "-keyout", key],
        check=True,
        capture_output=True,
    )
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(cert, key)

    def check(*arguments):
        return AuthResult(success=tuple(arguments[-1]) == (b"hpc", b"sesame"), handled=False)

    mail = Mail("one", ["ana@example.org"], "Hello", "There")
    with MailServer(tls_context=context, auth_required=True, authenticator=check) as server:
        login = {"server": server.address, "username": "hpc", "password": "sesame"}
        with pytest.raises(NodetideError, match=r"mail\.tls"):
            Mailer(MailSettings(**login))
        for wrong in ({}, {"ca_file": cert, "password": "guess"}):
            with pytest.raises(MailServerAway):
                Mailer(MailSettings(tls="starttls", **login | wrong)).send(mail)
        Mailer(MailSettings(tls="starttls", ca_file=cert, **login)).send(mail)
        assert [each["Message-ID"] for each in server.mails] == ["<one@nodetide.invalid>"]
