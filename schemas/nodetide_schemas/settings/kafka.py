from typing import Literal

from nodetide_schemas.settings.section import Section


class KafkaSettings(Section, frozen=True):
    """How every role reaches Kafka."""

    brokers: str | None = None
    """`HOST:PORT[,...]`. When unset, commands use the log of a running `nodetide up`."""
    tls: bool = False
    """Use TLS. Setting `ca_file` or `cert_file` implies it."""
    ca_file: str | None = None
    """The authority that signed the brokers' certificates, if the system does not trust it."""
    cert_file: str | None = None
    """This client's certificate, for mutual TLS."""
    key_file: str | None = None
    """That certificate's private key, unless it is in the same file."""
    username: str | None = None
    """The SASL user name."""
    password: str | None = None
    """The SASL password. Give it in the environment, or use `password_file`."""
    password_file: str | None = None
    """A file that holds the SASL password."""
    sasl_mechanism: Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"] = "SCRAM-SHA-512"
    """The SASL mechanism."""
    properties: dict[str, str | int | float | bool] = {}
    """Any librdkafka property. These win over nodetide's own choices."""
