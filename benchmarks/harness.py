"""Timing helpers. Every figure is a ratio to a peer measured in the same run."""

import subprocess
import tempfile
import time
from pathlib import Path


def seconds(work, repeats=1):
    """The best of `repeats` runs."""
    best = float("inf")
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        best = min(best, time.perf_counter() - start)
    return best


def seconds_in_r(code, data, loops=1):
    """The time of one run of `code` on the data `d`: the better of two means over `loops`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.csv"
        data.to_csv(path, index=False)
        timed = f"system.time(for (i in 1:{loops}) {{ {code} }})[3]"
        script = f"d <- read.csv(commandArgs(TRUE)); cat(min({timed}, {timed}) / {loops})"
        return float(subprocess.check_output(["Rscript", "-e", script, path]))


def report(case, peer, peer_seconds, our_seconds):
    times = f"{peer_seconds:9.3f} s {our_seconds:9.4f} s"
    print(f"{case:48}{peer:24}{times} {peer_seconds / our_seconds:8.1f}x", flush=True)
