import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests.support.gateway import RunningGateway, write_config
from tests.support.upstream import Upstream

# Seeded, so that a run can be replayed. `--hypothesis-profile=thorough` searches further.
_common = {
    "deadline": None,
    "database": None,
    "report_multiple_bugs": False,
    "suppress_health_check": list(HealthCheck),
}
settings.register_profile("quick", max_examples=150, derandomize=True, **_common)
settings.register_profile("thorough", max_examples=5000, **_common)
settings.register_profile("rough", settings.get_profile("quick"), phases=["explicit", "generate"])
settings.load_profile("quick")
# It would also draw constants from whichever modules a worker happens to have imported.
providers._get_local_constants = lambda: providers._local_constants


@pytest.fixture
def upstream():
    server = Upstream()
    yield server
    server.stop()


@pytest.fixture
def start(upstream, tmp_path):
    """Starts a gateway. `agent` is the default agent's file, up to its `[upstream]` table."""
    running = []

    def start(agent="", *, upstream_keys="", server="", agents=None, url=None):
        table = f'\n[upstream]\nurl = "{url or upstream.url}"\n{upstream_keys}'
        files = {name: text + table for name, text in (agents or {"default": agent}).items()}
        folder = write_config(tmp_path / "config", files, server)
        running.append(RunningGateway(folder, tmp_path / "state"))
        return running[-1]

    yield start
    for gateway in running:
        gateway.stop()
