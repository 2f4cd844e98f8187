import time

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
