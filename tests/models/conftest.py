import pytest


@pytest.fixture
def unreported(monkeypatch):
    """Skips drawing the report, which takes longer than a small audit does."""
    monkeypatch.setattr("leakgrid.reports.gate.publish", lambda results, first: None)
