"""Findings by mail, through Kafka."""

from contextlib import contextmanager

from nodetide_consumers.notify.owner_mail import OwnerMail
from nodetide_runtime.transport import transport_for
from nodetide_schemas.codec import encode
from nodetide_schemas.settings import Settings
from nodetide_schemas.settings.kafka import KafkaSettings
from nodetide_schemas.settings.mail import MailSettings
from nodetide_schemas.silences import Silenced
from nodetide_schemas.topics import FINDINGS, group_id
from tests.history.make import finding
from tests.services.processes import wait_until

BY_SCHEDULER = {"2": "bo@lab.test", "3": "gone@lab.test"}


def test_each_finding_is_mailed_once_within_the_cap_through_outages_restarts_and_replicas(kafka, cluster, smtp):
    mail = MailSettings(
        server=smtp.address, domain="example.org", daily_cap=2, opt_out=["di"], addresses={"ed": "gone@x.org"}
    )
    settings = Settings(cluster=cluster, kafka=KafkaSettings(brokers=kafka.address), mail=mail)
    transport = transport_for(settings, "test")
    transport.create_topics()

    def publish(job, user, **fields):
        each = finding(f"job_idle:{job}", cluster=cluster, job=job, user=user, **fields)
        transport.producer().deliver(FINDINGS, [(each.id, encode(each))])

    @contextmanager
    def replica():
        receiver = OwnerMail(settings, lambda each: BY_SCHEDULER.get(each.job))
        receiver.start()
        try:
            yield receiver
        finally:
            receiver.close(10)

    def wait_until_read():
        with transport.reader(group_id(cluster, "detect-mail")) as reader:
            wait_until(lambda: not reader.group_lag([FINDINGS]).behind, 90, "the findings to be read")

    smtp.stop()
    with replica() as first:
        for job, user in (("1", "ana"), ("2", "bo"), ("3", "cy"), ("4", "di"), ("5", "ed")):
            publish(job, user, summary="It is\r\n.\r\nidle.")
        publish("6", "bo", severity="info")
        publish("7", "bo", silenced=Silenced(id="s", end=2**45))
        wait_until(lambda: first.failures, what="a failed attempt")
        smtp.start()
        wait_until_read()
    with replica(), replica():
        publish("1", "ana", revision=1, severity="critical")
        for job in ("8", "9", "10"):
            publish(job, "ana")
            wait_until_read()
        publish("1", "ana", resolved=1)
        wait_until_read()

    told = sorted((each["Subject"].partition("] ")[2], *each.recipients) for each in smtp.mails)
    addresses = {"1": "ana@example.org", "2": "bo@lab.test", "3": "cy@example.org", "8": "ana@example.org"}
    assert told == [(f"Job {job}: idle", address) for job, address in addresses.items()]
    assert (
        r"It is\r\n.\r\nidle." in smtp.mails[0].get_content() and "your last such mail" in smtp.mails[-1].get_content()
    )
