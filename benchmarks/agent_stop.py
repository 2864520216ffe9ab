"""The time from SIGTERM to the agent's exit: with Kafka well, with its broker frozen, and with the broker gone."""

import time
from contextlib import ExitStack

from benchmarks.agent_rig import Rig
from benchmarks.measure import parse_arguments, report
from tests.services.command import Nodetide
from tests.services.kafka import KafkaCluster
from tests.services.processes import Process, open_directory


def seconds_to_stop(agent: Process) -> float:
    start = time.monotonic()
    assert agent.stop() == 0, agent.output()
    return time.monotonic() - start


def main() -> None:
    copies = 1 if parse_arguments(__doc__).quick else 5
    with ExitStack() as stack:
        directory = stack.enter_context(open_directory("bench"))
        kafka = stack.enter_context(KafkaCluster(directory / "kafka"))
        bench = Rig(directory, stack.enter_context(Nodetide(directory)), kafka.address)
        cgroups = stack.enter_context(bench.jobs(8, 3))
        agents = [bench.start_agent(cgroups, f"n{number}", 1) for number in range(3 * copies)]
        for agent in agents:
            agent.wait_for_output("sampling")
        broker = kafka.brokers[0]
        for case, harm in (("well", lambda: None), ("frozen", broker.freeze), ("gone", broker.kill)):
            harm()
            time.sleep(3)
            # One after another, so that each is stopped at another stage of the outage.
            seconds = [seconds_to_stop(agents.pop()) for _ in range(copies)]
            report(f"Kafka {case}", seconds, "s")
            report(f"Kafka {case}, slowest", [max(seconds)], "s", at_most=5)


if __name__ == "__main__":
    main()
