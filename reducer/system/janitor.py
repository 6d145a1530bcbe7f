"""janitor.py FOLDER: when the reducer ends, however it ends, kill its tools and remove FOLDER.

Standard input carries "+PID" and "-PID" as tools start and end.
"""

import contextlib
import glob
import os
import shutil
import signal
import sys
import time


def main(folder: str) -> None:
    running = set()
    for line in sys.stdin:
        if line.startswith("+"):
            running.add(int(line[1:]))
        elif line.startswith("-"):
            running.discard(int(line[1:]))
        else:
            break
    for pid in running:
        with contextlib.suppress(OSError):
            getattr(os, "killpg", os.kill)(pid, getattr(signal, "SIGKILL", signal.SIGTERM))
    for entry in glob.glob("/proc/[0-9]*/environ"):  # those that have left their tool's session
        with contextlib.suppress(OSError), open(entry, "rb") as file:
            if b"\0REDUCE_JOB=" + os.fsencode(folder) in b"\0" + file.read():
                os.kill(int(entry.split("/")[2]), signal.SIGKILL)
    for _ in range(20):  # a dying tool may still write a file
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.exists(folder):
            return
        time.sleep(0.05)


if __name__ == "__main__":
    main(sys.argv[1])
