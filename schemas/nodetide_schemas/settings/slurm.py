from typing import Annotated

from msgspec import Meta

from nodetide_schemas.settings.section import Section


class SlurmSettings(Section, frozen=True):
    """Where the poller finds Slurm. With nothing set, it runs Slurm's commands from `PATH`."""

    job_details: bool = True
    """Run `scontrol -d show job` when new jobs hold GPUs or several nodes, to learn what they hold on each."""
    rest_url: str | None = None
    """Ask slurmrestd instead of running commands: `http://HOST:PORT`, `https://...` or `unix:///PATH`."""
    rest_version: Annotated[str, Meta(pattern=r"^v\d+\.\d+\.\d+$")] | None = None
    """Its API version, such as `v0.0.42`. The default is the newest that it offers."""
    rest_ca_file: str | None = None
    """The authority that signed its certificate, if the system does not trust it."""
    token: str | None = None
    """The JWT for slurmrestd. Give it in the environment, or use `token_file`. The default is `SLURM_JWT`."""
    token_file: str | None = None
    """A file that holds the JWT. It is read at each poll, so the token can be renewed without a restart."""
    database: str | None = None
    """Read finished jobs from slurmdbd's tables instead of sacct: `mysql://USER@HOST:PORT/slurm_acct_db`."""
    database_password: str | None = None
    """That user's password. Give it in the environment, or use `database_password_file`."""
    database_password_file: str | None = None
    """A file that holds that password."""
    database_cluster: str | None = None
    """Slurm's ClusterName. It is needed only if the database holds several and `cluster` is none of them."""
