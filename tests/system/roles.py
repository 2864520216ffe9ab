"""Every role, running on a scheduler's lab, and the questions that its users would ask."""

import json
import time
from datetime import UTC, datetime

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.services.processes import wait_until
from tests.system.running import get, query, start_serve


class Roles:
    """`agents` and `poller` are the command prefixes that put them in the lab. `options` are given to each of them."""

    def __init__(self, nodetide, env, agents, poller, *options):
        self.nodetide, self.database = nodetide, nodetide.directory / "history.db"
        self.env = env | {"NODETIDE_STORE": f"sqlite:///{self.database}"}
        # The lab's accounting also has the jobs of earlier tests, and the last of them may have ended this very second.
        time.sleep(1)
        self.since = datetime.now(UTC).replace(microsecond=0).isoformat()
        nodetide.start("sink", self.env["NODETIDE_STORE"], env=env)
        for role, prefix in (*(("agent", agent) for agent in agents), ("poll", poller)):
            nodetide.start(role, *options, env=env, prefix=prefix)
        self.url = start_serve(nodetide, self.env)

    def by_user(self, metric):
        text = httpx.get(f"{self.url}/metrics", trust_env=False).text
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        return {sample.labels["user"]: sample.value for sample in samples if sample.name == metric}

    def wait_until_measured(self, job_id, cpu_s, run=1):
        """Wait until the store has that run from a snapshot, and samples with all of its CPU time."""

        def measured():
            runs = get(self.url, f"jobs/{job_id}")["runs"]
            return len(runs) == run and runs[-1]["job"] and runs[-1]["usage"]["cpu_s"] >= cpu_s - 0.02

        wait_until(measured, 120, f"run {run} of job {job_id} to be measured", ignore=(httpx.HTTPError, KeyError))

    def wait_for_records(self, jobs, number):
        sql = "SELECT job FROM runs WHERE source = 'accounting'"
        wait_until(lambda: sum(job in jobs for (job,) in query(self.database, sql)) == number, 120, "finished runs")

    def job(self, *arguments):
        return self.nodetide.run("job", *arguments, "--server", self.url, env=self.env, check=True).stdout

    def report(self):
        printed = self.nodetide.run("report", "--json", "--since", self.since, env=self.env, check=True).stdout
        return {row["user"]: row for row in json.loads(printed)}
