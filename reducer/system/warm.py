"""Run Python programs in an interpreter that has their imports loaded: start-up is most of a small probe."""

from __future__ import annotations

import atexit
import itertools
import json
import os
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from reducer.system import folders, posix, process
from reducer.system.process import Child, Outcome, RunContext

# A fork keeps none of the threads that its server started, so the server should start none.
_NO_THREADS = {"OPENBLAS_NUM_THREADS": "1"}


class WarmPython:
    """The client of serve.py. One server forks for any number of jobs; without fork, each starts cold."""

    def __init__(self, python: Path, preload: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        self._env = {**_NO_THREADS, **(env or {})}
        self._python = python
        self._preload = preload
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._server: subprocess.Popen[bytes] | None = None
        self._jobs: dict[int, tuple[Child, threading.Event]] = {}
        if posix.CAN_FORK:
            with self._lock:
                self._start()
        atexit.register(self.close)

    def close(self) -> None:
        server = self._server  # the listener clears the field once the server has ended
        if server is not None:
            server.kill()
            server.wait()

    def run(self, argv: Sequence[str], context: RunContext) -> Outcome:
        """Like `python ARGV`, where ARGV starts with a script or with -m and a module."""
        if not posix.CAN_FORK:
            return process.run([self._python, *argv], context)
        context.cancel.check()
        context.reserve_log()
        earlier = process.running()
        child, started = Child(), threading.Event()
        number = next(self._numbers)
        job = [number, list(argv), str(context.folder), context.environment() | self._env, str(context.log)]
        with self._lock:
            server = self._server or self._start()
            self._jobs[number] = child, started
            assert server.stdin is not None
            try:
                server.stdin.write(json.dumps(job).encode() + b"\n")
                server.stdin.flush()
            except OSError:
                started.set()
        if not started.wait(context.limits.seconds + 60) or not child.pid:
            # The server could not load its imports; a cold start says why, as it would to the user.
            return process.run([self._python, *argv], context)
        return process.supervise(child, context, earlier)

    def _start(self) -> subprocess.Popen[bytes]:
        self._server = subprocess.Popen(
            [self._python, Path(__file__).with_name("serve.py"), *self._preload],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=folders.scratch_root(),
            env=RunContext(folders.scratch_root()).environment() | self._env,
            start_new_session=posix.HAS_SESSIONS,
        )
        folders.watch_over(self._server.pid)
        threading.Thread(target=self._listen, args=[self._server], daemon=True).start()
        return self._server

    def _listen(self, server: subprocess.Popen[bytes]) -> None:
        assert server.stdout is not None
        for line in server.stdout:
            event, number, value = line.split()
            child, started = self._jobs[int(number)]
            if event == b"started":
                child.pid = int(value)
                started.set()
            else:
                del self._jobs[int(number)]
                child.end(int(value))
        status = server.wait()
        folders.forget(server.pid)
        with self._lock:
            self._server = None
            for child, started in self._jobs.values():
                child.end(status)
                started.set()
            self._jobs.clear()


_lock = threading.Lock()
_running: dict[object, WarmPython] = {}


def warm(python: Path, *preload: str, env: Mapping[str, str] | None = None) -> WarmPython:
    """Return the shared server for these imports and variables. The first call starts it, so call early."""
    key = os.getpid(), python, preload, tuple(sorted((env or {}).items()))
    with _lock:
        if key not in _running:
            _running[key] = WarmPython(python, preload, env=env)
        return _running[key]
