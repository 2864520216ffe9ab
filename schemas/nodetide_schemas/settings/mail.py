from typing import Annotated, Literal

from msgspec import Meta

from nodetide_schemas.findings import Severity
from nodetide_schemas.settings.section import Section


class MailSettings(Section, frozen=True):
    """Mail to the owners of jobs."""

    server: str = "localhost:25"
    """The SMTP server, as `HOST:PORT`."""
    tls: Literal["none", "starttls", "implicit"] = "none"
    """How the connection is secured. Port 587 usually takes `starttls`, and 465 `implicit`."""
    ca_file: str | None = None
    """The authority that signed the server's certificate, if the system does not trust it."""
    username: str | None = None
    """The account to log in with, which needs `tls`."""
    password: str | None = None
    """Its password. Give it in the environment, or use `password_file`."""
    password_file: str | None = None
    """A file that holds the password."""
    sender: str | None = None
    """The address that mail is from. The default is `nodetide` at `domain`, or else at this machine."""
    domain: str | None = None
    """A user with no other address is written to at this domain."""
    addresses: dict[str, str] = {}
    """Addresses by user name. They come before the scheduler's and `domain`."""
    page_url: str | None = None
    """Where users reach the web page, for links."""
    findings: bool = False
    """Have `detect` mail each finding about a job to its owner, once."""
    severity: Severity = "warning"
    """The least severity that is mailed."""
    daily_cap: Annotated[int, Meta(ge=1)] = 5
    """The most findings that are mailed to one person in any 24 hours."""
    opt_out: list[str] = []
    """Users who get no findings and no digest. They still get the mail that they ask Slurm for."""
    redirect_to: str | None = None
    """Send every finding and digest to this address instead, to see what owners would get."""
    admins: list[str] = []
    """The addresses that get the digest of the whole cluster."""
    digest_core_hours: Annotated[float, Meta(ge=0)] = 100.0
    """A user gets a digest for wasting this many core-hours."""
    digest_gpu_hours: Annotated[float, Meta(ge=0)] = 10.0
    """Or this many GPU-hours."""
    wait: Annotated[float, Meta(ge=0, le=86_400)] = 300.0
    """Seconds for which `nodetide mail` waits for a job's data, before it sends Slurm's plain notice."""
    spool: str | None = None
    """The folder in which job reports and digests wait to be sent. The default is `~/.local/state/nodetide/mail`."""
