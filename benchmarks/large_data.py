"""A selection on Parquet files larger than a cap on memory, against the same rows in memory.

Usage: python benchmarks/large_data.py [millions of rows] [cap for each worker in MB]

Two worker processes on this machine read the files. Dask restarts a worker that nears its cap, and
here that fails the run. The peaks are each process's resident memory, libraries included.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

import sm_infocrit as ic

ROWS_IN_FILE = 125_000
FORMULA = "y ~ poly(x, d) + a + b + c + region"


def write_files(folder, n_rows):
    for number in range(n_rows // ROWS_IN_FILE):
        rng = np.random.default_rng(number)
        data = pd.DataFrame(rng.normal(size=(ROWS_IN_FILE, 3)), columns=["a", "b", "c"])
        data["x"] = rng.uniform(0, 3, ROWS_IN_FILE)
        codes = rng.integers(0, 4, ROWS_IN_FILE)
        data["region"] = pd.Categorical.from_codes(codes, ["east", "north", "south", "west"])
        data["y"] = data.x**3 + data.a + codes + rng.normal(size=ROWS_IN_FILE)
        data.to_parquet(folder / f"{number:05}.parquet")


def run(data):
    """The selection, and the seconds that each step took."""
    times = [time.perf_counter()]
    selection = ic.select_degree(FORMULA, data, degrees=range(1, 6), criterion="bic")
    times.append(time.perf_counter())
    assert len(selection.best.params) == selection.degree + 7
    times.append(time.perf_counter())
    assert selection.effect("a").std_err > 0
    times.append(time.perf_counter())
    return selection, np.diff(times)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000  # Linux counts in kB


def main(millions=20, cap=400):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_files(folder, millions * 10**6)
        size = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
        print(f"{millions} million rows, {size:,.0f} MB of Parquet; two workers of {cap} MB each")

        # Pausing or spilling would free nothing: a worker holds little besides its libraries.
        limits = dict.fromkeys(["pause", "spill", "target"], False)
        dask.config.set({f"distributed.worker.memory.{key}": off for key, off in limits.items()})
        dask.config.set({"distributed.scheduler.allowed-failures": 0})
        workers = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": f"{cap}MB"}
        workers["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
        with Client(host="127.0.0.1", dashboard_address=None, **workers) as client:
            on_dask, dask_times = run(dd.read_parquet(folder))
            worker_peak = max(client.run(peak_megabytes).values())
        client_peak = peak_megabytes()

        start = time.perf_counter()
        data = pd.read_parquet(folder)
        reading = time.perf_counter() - start
        in_memory, memory_times = run(data)

    pd.testing.assert_frame_equal(on_dask.table, in_memory.table, rtol=1e-9)
    print(f"{'':14}{'Dask':>9}{'in memory':>12}")
    print(f"{'read':14}{'':9}{reading:10.1f} s")
    for step, ours, theirs in zip(
        ["table", "best", "effect"], dask_times, memory_times, strict=True
    ):
        print(f"{step:14}{ours:7.1f} s{theirs:10.1f} s")
    print(f"Dask takes {dask_times.sum() / (reading + memory_times.sum()):.2f} times as long")
    print(f"peak memory: client {client_peak:,.0f} MB, worker {worker_peak:,.0f} MB")
    print(f"peak memory with the rows in memory: {peak_megabytes():,.0f} MB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
