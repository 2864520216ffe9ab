"""Prometheus, promtool and Alertmanager from Debian's packages."""

import json
import signal
from pathlib import Path

import httpx

from tests.services.processes import Process, Service, find_program, free_port, run_checked, wait_until
from tests.services.roots import debian_root


def promtool(*args, check=True, **options):
    """Run promtool, and raise with its complaint if it fails: `promtool("check", "metrics", input=text)`."""
    return run_checked([find_program("promtool", "prometheus"), *args], check=check, **options)


class _Server(Service):
    """Both servers take the same flags for their address and configuration, and have the same readiness route."""

    program: str

    def __init__(self, directory, config, flags):
        self.directory = Path(directory).absolute()
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}"
        self.config = config
        self.process = None
        self._flags = flags

    def _write_config(self):
        self.directory.mkdir(parents=True, exist_ok=True)
        path = self.directory / f"{self.program}.yml"
        path.write_text(json.dumps(self.config))  # JSON is YAML
        return path

    def get(self, path, **params):
        response = httpx.get(self.url + path, params=params, timeout=60, trust_env=False)
        if response.is_error:
            raise httpx.HTTPError(f"{path} answered {response.status_code}: {response.text}")
        return response

    def _command(self):
        command = [find_program(self.program, self.program), f"--config.file={self._write_config()}"]
        return [*command, f"--web.listen-address={self.address}", *self._flags]

    def start(self):
        self.process = Process(self._command(), self.directory / f"{self.program}.log", cwd=self.directory)
        self.process.wait_until(lambda: self.get("/-/ready"), what="readiness", ignore=httpx.HTTPError)

    def reload(self):
        """Apply changes made to `config`."""
        self._write_config()
        self.process.send_signal(signal.SIGHUP)

    def stop(self):
        if self.process:
            self.process.stop()


class Prometheus(_Server):
    """Scrapes `targets` (host:port) and evaluates `rule_files` every second. The first scrape takes about 5 s.

    `scrape` adds to the scrape job's configuration, `config` to the top level, and `flags` to the command line.
    """

    program = "prometheus"

    def __init__(self, directory, targets=(), *, rule_files=(), alertmanager=None, scrape=None, config=None, flags=()):
        job = {"job_name": "nodetide", "static_configs": [{"targets": list(targets)}], **(scrape or {})}
        defaults = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "scrape_configs": [job],
            "rule_files": [str(Path(path).absolute()) for path in rule_files],
        }
        if alertmanager:
            defaults["alerting"] = {"alertmanagers": [{"static_configs": [{"targets": [alertmanager.address]}]}]}
        super().__init__(directory, defaults | (config or {}), ["--storage.tsdb.path=prometheus-data", *flags])

    def query(self, expression):
        """An instant query's series, each as (labels, value)."""
        answer = self.get("/api/v1/query", query=expression).json()["data"]
        if answer["resultType"] == "scalar":
            return [({}, float(answer["result"][1]))]
        return [(series["metric"], float(series["value"][1])) for series in answer["result"]]

    def value(self, expression):
        """The value of a query's only series, or None if it has none."""
        series = self.query(expression)
        assert len(series) <= 1, f"{expression} gave several series: {series}"
        return series[0][1] if series else None

    def wait_for(self, expression, timeout=60):
        """Wait until a query gives any series, and return them."""
        return wait_until(lambda: self.query(expression), timeout, expression)


class VictoriaMetrics(Prometheus):
    """It receives OTLP, which Debian leaves out of Prometheus, and answers the same queries. It is from trixie."""

    otlp_path = "/opentelemetry/v1/metrics"

    def _command(self):
        root = debian_root("trixie", "usr/bin/victoria-metrics")
        loader = next(root.glob("usr/lib/*-linux-gnu/ld-linux*"))
        flags = "-opentelemetry.usePrometheusNaming", "-search.latencyOffset=0s", "-search.disableCache"
        program = loader, "--library-path", loader.parent, root / "usr/bin/victoria-metrics"
        return [*program, f"-httpListenAddr={self.address}", f"-storageDataPath={self.directory}/data", *flags]


class Alertmanager(_Server):
    """A lone Alertmanager, with no gossip listener. Unless `config` says otherwise, it notifies nobody."""

    program = "prometheus-alertmanager"

    def __init__(self, directory, config=None):
        defaults = {"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}]}
        flags = ["--storage.path=alertmanager-data", "--cluster.listen-address="]
        super().__init__(directory, defaults | (config or {}), flags)

    def alerts(self):
        """The alerts that have not been resolved."""
        return self.get("/api/v2/alerts").json()
