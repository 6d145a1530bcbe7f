"""A Dask cluster on this machine, for the tests of triage."""

import contextlib
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from helpers import ROOT, SCRIPTS

_LOCAL = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


class Cluster:
    """Its processes run in a folder of their own, with the environment of the time that they start."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.processes = []
        self.scheduler = self._start("scheduler", "--port", "0")
        file = self.folder / "scheduler.json"
        while not file.exists() or not file.read_text().endswith("}"):
            assert self.scheduler.poll() is None
            time.sleep(0.1)
        self.address = json.loads(file.read_text())["address"]

    def _start(self, *words, prefix=(), **variables):
        command = [*prefix, SCRIPTS / "dask", *words, *_LOCAL, "--scheduler-file", "scheduler.json"]
        env = {**os.environ, "PYTHONPATH": str(ROOT), "REDUCE_CACHE": str(self.folder / "cache"), **variables}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.processes.append(subprocess.Popen(command, cwd=self.folder, env=env, **quiet))
        return self.processes[-1]

    def add_worker(self, threads=1, prefix=(), **variables):
        words = ["--no-nanny", "--nthreads", str(threads), "--resources", "memory=4e9"]
        return self._start("worker", *words, prefix=prefix, **variables)

    def wait_for(self, workers):
        from distributed import Client

        with Client(self.address) as client:
            client.wait_for_workers(workers, timeout=120)


@contextlib.contextmanager
def cluster():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        started = Cluster(folder)
        try:
            yield started
        finally:
            for process in started.processes:
                process.kill()
                process.wait()


def hiding(folder):
    """Return a prefix for a command that is to see a folder as empty, or None if that cannot be done here."""
    prefix = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(folder)]
    with contextlib.suppress(OSError):
        if subprocess.run([*prefix, "true"], capture_output=True, check=False).returncode == 0:
            return prefix
    return None
