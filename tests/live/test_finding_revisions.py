"""Live state and the store keep a finding's newest message, in whatever order its messages come and however often."""

import itertools

from msgspec.structs import replace

from nodetide_consumers.live.findings import RecentFindings
from nodetide_consumers.store import open_store
from tests.live.examples import T0, finding

OPENED = finding("node_silent", "rack", nodes=["n1", "n2", "n3"])
WORSE = replace(OPENED, revision=1, severity="critical")
FEWER = replace(WORSE, revision=2, nodes=["n3"])
RESOLVED = replace(FEWER, resolved=T0)


def orders():
    for life in ([OPENED, WORSE, FEWER], [OPENED, FEWER, RESOLVED]):
        for order in itertools.permutations(life):
            yield [*order, *order[:2]], life[-1]


def test_live_state():
    for messages, newest in orders():
        live = RecentFindings()
        for message in messages:
            live.add(message)
        assert live.all() == [newest]
        assert live.open() == ([] if newest.resolved else [newest])


def test_the_store(store_url):
    with open_store(store_url, "hpc") as store:
        for number, (batch, (messages, newest)) in enumerate(itertools.product((1, 5), orders())):
            name = f"finding {number}"
            for start in range(0, len(messages), batch):
                store.write_findings([replace(each, id=name) for each in messages[start : start + batch]])
            assert store.findings(finding_id=name) == [replace(newest, id=name)]
        # The node that recovered first keeps each of them in its history.
        assert len(store.findings(nodes=["n1"])) == number + 1
