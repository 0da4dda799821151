import pytest

from warplens.codegen.background import client


@pytest.fixture
def jobs(monkeypatch):
    """Keep the jobs for compiling processes in a list, so that no such process races with the test."""
    submitted = []
    monkeypatch.setattr(client, "submit", lambda job: submitted.append(job) or True)
    return submitted
