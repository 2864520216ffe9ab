from typing import Annotated

from msgspec import Meta

from nodetide_schemas.settings.section import Section


class ServeSettings(Section, frozen=True):
    """The HTTP server."""

    listen: str = "127.0.0.1:8433"
    """The address to listen on. Beyond loopback it needs a token, a password, `privacy` or `insecure`."""
    socket: str | None = None
    """A Unix socket to listen on as well, which every local user may open. It tells the server who they are."""
    tls_cert_file: str | None = None
    """The server's certificate chain, in PEM. It turns on HTTPS."""
    tls_key_file: str | None = None
    """Its private key, unless that is in the same file."""
    token: str | None = None
    """The bearer token that clients must send. Give it in the environment, or use `token_file`."""
    token_file: str | None = None
    """A file that holds the token."""
    username: str | None = None
    """The user name for basic authentication."""
    password: str | None = None
    """Its password. Give it in the environment, or use `password_file`."""
    password_file: str | None = None
    """A file that holds the password."""
    insecure: bool = False
    """Listen beyond loopback with no authentication, so that anyone who can connect sees every job."""
    privacy: bool = False
    """Let in the users whom `socket` or a proxy identifies, and show each only their own jobs."""
    admins: list[str] = []
    """Users who see everyone's jobs, as root does."""
    account_leaders: dict[str, list[str]] = {}
    """By account, the users who see its jobs and reports beside their own, as in `{physics = ["ana"]}`."""
    scrapers: tuple[str, ...] = ("prometheus",)
    """Local accounts that may read /metrics, and nothing else, where there is no token or password."""
    trust_local_users: bool = False
    """Show every job to every user of this machine. Otherwise, with no token or password, each sees their own."""
    host_names: list[str] = []
    """Names by which clients reach a server that has no token or password, beside the machine's own."""
    proxy_header: str = "X-Forwarded-User"
    """The header in which the trusted proxy names the user."""
    proxy_addresses: list[str] = []
    """The addresses or networks of the trusted proxy. Anyone who can connect from them can claim any name."""
    proxy_user: str | None = None
    """The account of a trusted proxy that connects through `socket`."""
    slurm_metrics: bool = True
    """Also expose the metrics of prometheus-slurm-exporter when the scheduler is Slurm."""
    job_metrics: Annotated[int, Meta(ge=0)] = 0
    """How many running jobs get series of their own, largest first."""
    split_node_metrics: bool = False
    """Each replica's /metrics has the series of only its share of the nodes. Prometheus must then scrape them all."""
    state_interval: Annotated[float, Meta(ge=0, le=86_400)] = 30.0
    """Seconds between updates of the state topic. With 0 it is not written."""
    max_nodes: Annotated[int, Meta(ge=1)] = 200_000
    """The most nodes that live state holds. Samples from further ones are counted and left out."""
