"""What `import nodetide` offers. Every name here is kept working from release to release."""

from nodetide._options import read_settings
from nodetide_consumers.client.api import ApiClient
from nodetide_consumers.client.streams import TopicStreams


class Client(ApiClient):
    """Asks `serve` about nodes, users, jobs, findings, history and usage.

    What is not given comes from the settings file, the environment or a running `nodetide up`, as for the command.
    """

    def __init__(self, server: str | None = None, *, token: str | None = None, config: str | None = None) -> None:
        super().__init__(read_settings(config, {"server": server, "client.token": token}))


class Streams(TopicStreams):
    """Iterates over a cluster's samples, snapshots, finished jobs, state and findings.

    What is not given comes from the settings file, the environment or a running `nodetide up`, as for the command.
    """

    def __init__(self, kafka: str | None = None, *, cluster: str | None = None, config: str | None = None) -> None:
        super().__init__(read_settings(config, {"kafka.brokers": kafka, "cluster": cluster}))
