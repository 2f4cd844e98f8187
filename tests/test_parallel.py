import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_info, threadpool_limits

import sm_infocrit as ic
from sm_infocrit import parallel


def test_a_bar_appears_during_a_long_first_step(monkeypatch, capsys):
    monkeypatch.setattr(parallel, "DELAY_SECONDS", 0.2)
    printed = ""
    with parallel.progress_bar(True, "waiting", "steps"):
        for _ in range(600):
            time.sleep(0.05)
            printed += capsys.readouterr().err
            if printed:
                break
    assert "waiting" in printed


def test_threads_leave_the_warning_filters_and_blas_as_they_were():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(12_000, 3)), columns=list("xzy"))

    def settings():
        return list(warnings.filters), [pool["num_threads"] for pool in threadpool_info()]

    def slopes(_):
        return ic.select_terms("y ~ ns(., d)", data).slopes()

    slopes(0)  # which loads every library
    with threadpool_limits(2):
        before = settings()
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(slopes, range(12)))
        assert settings() == before
