"""Starts the scripted model and the real daemon, and takes them down again."""

import re
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import trio

from ibexd.admin.token import sign_in_link
from ibexd.config.server import ServerSettings
from ibexd.demo import model
from ibexd.errors import IbexError
from ibexd.proxy.connection import Server

_AGENTS = {
    "support": '[upstream]\nurl = "{url}"\n\n[[review]]\nname = "promises"\nurl = "{url}/review"\n',
    "coder": '[upstream]\nurl = "{url}"\n',
}
_SHORTEST_RANGE = "/?range=15m"  # of the overview, since the demo has no history
_SERVING = re.compile(rb"serving on (\S+) \(admin on http://(\S+)\)")


class Stage(NamedTuple):
    url: str
    dashboard: str
    state_dir: Path


@asynccontextmanager
async def running() -> AsyncIterator[Stage]:
    with TemporaryDirectory(prefix="ibexd-demo-") as folder:
        listener = socket.create_server(("127.0.0.1", 0))
        config, state = _configure(Path(folder), listener.getsockname()[1]), Path(folder, "state")
        command = [sys.executable, "-m", "ibexd", f"--config={config}", f"--state-dir={state}"]
        command += ["--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0"]
        async with trio.open_nursery() as nursery:
            nursery.start_soon(Server(model.app, ServerSettings()).serve, [listener])
            run = partial(trio.run_process, command, stderr=subprocess.PIPE, check=False)
            daemon = await nursery.start(run)
            assert isinstance(daemon, trio.Process)
            url, admin = await _addresses(daemon)
            yield Stage(url, f"{sign_in_link(state, admin)}&next={_SHORTEST_RANGE}", state)
            nursery.cancel_scope.cancel()


def _configure(folder: Path, port: int) -> Path:
    (folder / "agents").mkdir()
    for name, text in _AGENTS.items():
        (folder / "agents" / f"{name}.toml").write_text(text.format(url=f"http://127.0.0.1:{port}"))
    return folder


async def _addresses(daemon: trio.Process) -> tuple[str, str]:
    assert daemon.stderr is not None
    said = b""
    async for chunk in daemon.stderr:
        said += chunk
        if found := _SERVING.search(said):
            return found[1].decode(), found[2].decode()
    raise IbexError(f"the demo's daemon did not start: {said.decode(errors='replace').strip()}")
