import pytest


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    monkeypatch.delenv("GRAPHLIFT_CACHE", raising=False)
    monkeypatch.delenv("GRAPHLIFT_CACHE_SIZE", raising=False)
