import pytest


@pytest.fixture
def wait(monkeypatch):
    """Stop the clock of the time limits, and return the function that moves it on."""
    now = [0.0]
    monkeypatch.setattr("bcopt.limits.perf_counter", lambda: now[0])

    def wait(seconds):
        now[0] += seconds

    return wait
