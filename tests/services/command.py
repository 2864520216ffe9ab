"""Run the real `nodetide` command, cut off from the settings and state of whoever runs the tests."""

import os
import sys
from pathlib import Path

from tests.services.processes import Process, run_checked


class Nodetide:
    """Commands start in `directory`, which also holds their state and output.

    `env` adds to the environment, `prefix` is a lab's `command_prefix`, and other options go to `subprocess`.
    """

    def __init__(self, directory):
        self.directory = Path(directory).absolute()
        self.state_home = self.directory / "state"
        self.config_home = self.directory / "config"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("NODETIDE_")}
        self.env |= {"XDG_STATE_HOME": str(self.state_home), "XDG_CONFIG_HOME": str(self.config_home)}
        self.processes = []
        self._results = []

    def __enter__(self):
        for folder in (self.state_home, self.config_home):
            folder.mkdir(parents=True, exist_ok=True)
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()

    def _options(self, env, options):
        added = {name: str(value) for name, value in (env or {}).items()}
        return {"cwd": self.directory, "env": self.env | added, **options}

    def run(self, *args, env=None, prefix=(), check=False, **options):
        """Run to the end and return the CompletedProcess, with its output as text."""
        command = [*prefix, sys.executable, "-m", "nodetide", *args]
        result = run_checked(command, check=check, **self._options(env, options))
        self._results.append(result)
        return result

    def start(self, *args, env=None, prefix=(), **options):
        """Start in the background and return the Process."""
        command = [*prefix, sys.executable, "-m", "nodetide", *args]
        process = Process(command, self.directory / f"{len(self.processes)}.log", **self._options(env, options))
        self.processes.append(process)
        return process

    def transcript(self):
        """The end of each command's output, to explain a failed test."""
        entries = [(result.args, result.returncode, result.stdout + result.stderr) for result in self._results[-5:]]
        entries += [(process.command, process.returncode, process.output()) for process in self.processes]
        return "\n".join(
            f"$ {' '.join(command)}  [{'running' if status is None else f'exit {status}'}]\n{output[-4000:]}"
            for command, status, output in entries
        )
