import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own folder and cache, and inherits no variable of any tool."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REDUCE_CACHE", str(tmp_path / ".cache"))
    monkeypatch.setenv("REDUCE_STRICT", "1")  # an edit that raises fails the test
    for name in [name for name in os.environ if name.startswith(("IREE_", "MIGRAPHX_", "ORT_"))]:
        monkeypatch.delenv(name)
