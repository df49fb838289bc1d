from contextlib import ExitStack

import pytest

from tests.support.daemon import Daemon, Gate
from tests.support.gateway import write_config


@pytest.fixture
def gate(upstream):
    upstream.script = gate = Gate()
    yield gate
    gate.open()


@pytest.fixture
def configure(upstream, tmp_path):
    """Writes the default agent's file, up to its `[upstream]` table, and `ibexd.toml`."""

    def configure(agent="", server=""):
        agents = {"default": f'{agent}\n[upstream]\nurl = "{upstream.url}"\n'}
        return write_config(tmp_path / "config", agents, server)

    configure()
    return configure


@pytest.fixture
def launch(configure, gate, tmp_path):
    with ExitStack() as running:

        def launch(*arguments, **more):
            folders = "--config", tmp_path / "config", "--state-dir", tmp_path / "state"
            return running.enter_context(Daemon(*folders, *arguments, **more))

        yield launch


@pytest.fixture(params=[1, 2], ids=["one process", "two workers"])
def workers(request):
    return "--workers", request.param
