"""Run a command, and print the peak memory of it and its Python workers together. For Linux.

    python benchmarks/own_memory.py reduce large.pt2

A page that several of them share counts once. The compiler and the runtime do not count.
"""

import contextlib
import sys
import time

import psutil


def own_bytes(root):
    total = 0
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            if process is root or process.name().startswith("python"):
                total += process.memory_full_info().pss
    return total


if __name__ == "__main__":
    command, peak = psutil.Popen(sys.argv[1:]), 0
    while command.poll() is None:
        peak = max(peak, own_bytes(command))
        time.sleep(0.25)
    print(f"peak: {peak / 1e6:,.0f} MB")
