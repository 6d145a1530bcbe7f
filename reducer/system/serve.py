"""serve.py MODULE...: import the modules once, then run Python programs on request.

A request is a JSON line: [number, argv, folder, environment, log].
The answers are the lines "started NUMBER PID" and "ended NUMBER STATUS".
"""

from __future__ import annotations

import gc
import importlib
import json
import os
import runpy
import signal
import sys
import traceback


def execute(argv: list[str], folder: str, environment: dict[str, str], log: str) -> int:
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    output = os.open(log, os.O_WRONLY)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    try:
        if argv[0] == "-m":
            sys.argv = argv[1:]
            sys.modules.pop(f"{argv[1]}.__main__", None)
            runpy.run_module(argv[1], run_name="__main__")
        else:
            sys.argv = argv
            runpy.run_path(argv[0], run_name="__main__")
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return 0


def main(modules: list[str]) -> None:
    del sys.path[0]  # this folder's scripts are not for importing
    answers = os.dup(1)
    os.dup2(2, 1)  # what an import prints is not an answer
    for module in modules:
        importlib.import_module(module)
    gc.freeze()  # keeps a fork's collector from copying every page

    def answer(event: str, number: int, value: int) -> None:
        os.write(answers, f"{event} {number} {value}\n".encode())

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        number, *job = json.loads(line)
        if os.fork() == 0:  # this copy waits for the job, so that the server never does
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            pid = os.fork()
            if pid == 0:
                os.setsid()
                answer("started", number, os.getpid())
                os.close(answers)
                os._exit(execute(*job))
            answer("ended", number, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1:])
