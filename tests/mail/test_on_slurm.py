"""slurmctld itself calls `nodetide-mail`, as its own unprivileged account."""

import json
import sys
from pathlib import Path

from tests.system.roles import Roles


def test_a_job_that_asks_for_mail_at_its_end_gets_its_report_and_shows_its_files(nodetide, env, slurm, smtp):
    settings = {"NODETIDE_POLL_INTERVAL": "2", "NODETIDE_AGENT_INTERVAL": "1"}
    lab_slurm_uid = slurm.run("id", "-u", "slurm", node="head").stdout.strip()
    roles = Roles(
        nodetide,
        env | settings | {"NODETIDE_SERVE_ADMINS": lab_slurm_uid},
        [slurm.command_prefix("node1")],
        slurm.command_prefix("head"),
    )
    # The lab has no /etc/nodetide, so a script gives the settings.
    script = slurm.directory / "etc/mail"
    variables = (
        f"NODETIDE_SERVER={roles.url} NODETIDE_MAIL_SERVER={smtp.address} NODETIDE_MAIL_SPOOL={slurm.inside}/state/mail"
    )
    script.write_text(f'#!/bin/sh\n{variables} exec {Path(sys.executable).with_name("nodetide-mail")} "$@"\n')
    script.chmod(0o755)

    with slurm.configured(MailProg=f"{slurm.inside}/etc/mail"):
        options = (
            "-wnode1",
            "-c2",
            "-J",
            "two words",
            "-o",
            "%x-%j.log",
            "--mail-type=END,FAIL",  # for a job that fails, Slurm 22.05 sends nothing under END alone
            "--mail-user=alice@example.org",
        )
        job = slurm.sbatch("sleep 8; exit 3", *options)
        (mail,) = smtp.wait_for(1, timeout=180)

    body, folder = mail.get_content(), f"{slurm.inside}/home/alice"
    assert mail.recipients == ["alice@example.org"] and mail["Subject"].startswith(f"Slurm Job_id={job} Name=two words")
    assert "Efficiency" in body and "status 3" in body, body
    (run,) = json.loads(nodetide.run("jobs", "--json", "--name", "two w*", env=roles.env, check=True).stdout)
    assert (run["work_dir"], run["output_file"], run["mail_user"]) == (
        folder,
        f"{folder}/two words-{job}.log",
        "alice@example.org",
    )
    assert (slurm.home("alice") / f"two words-{job}.log").exists()
