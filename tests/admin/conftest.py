import socket
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from queue import SimpleQueue

import httpx
import hypercorn
import pytest
import trio
from hypercorn.trio import serve

from ibexd.admin.app import create_app
from ibexd.admin.token import admin_token, sign_in_link
from ibexd.config.load import Config, load_config

UPSTREAM = '[upstream]\nurl = "http://127.0.0.1:9"\n'
AGENTS = {
    "support": """
        [[guard.rules]]
        name = "ticket"
        pattern = "TICKET-[0-9]{4}"
        description = "An internal ticket"

        [[guard.rules]]
        name = "host"
        pattern = "db[0-9]-prod"
        action = "flag"
    """,
    "strict": '[guard]\naction = "block"\nquarantine = ["Project Nightjar"]',
}


@dataclass
class Admin:
    """An admin listener on a real socket, and what the daemon would tell it."""

    state_dir: Path
    config: Config
    problems: list[str] = field(default_factory=list)
    address: str = ""

    @property
    def url(self):
        return f"http://{self.address}"

    @property
    def token(self):
        return admin_token(self.state_dir)

    @property
    def link(self):
        return sign_in_link(self.state_dir, self.address)

    def configure(self, name, text):
        """Changes one agent, as a reload does."""
        (self.config.folder / f"agents/{name}.toml").write_text(UPSTREAM + text)
        self.config = load_config(self.config.folder)


@contextmanager
def serving(admin):
    app = create_app(
        admin.state_dir, lambda: admin.config, lambda: b"up 1\n", lambda: admin.problems
    )
    listener = socket.create_server(("127.0.0.1", 0))
    admin.address = f"127.0.0.1:{listener.getsockname()[1]}"
    settings = hypercorn.Config.from_mapping(bind=[f"fd://{listener.detach()}"], loglevel="ERROR")
    stoppers = SimpleQueue()

    async def run():
        async with trio.open_nursery() as nursery:
            await nursery.start(serve, app, settings)
            loop = trio.lowlevel.current_trio_token()
            stoppers.put(partial(loop.run_sync_soon, nursery.cancel_scope.cancel))

    thread = threading.Thread(target=trio.run, args=(run,))
    thread.start()
    stop = stoppers.get(timeout=30)
    try:
        yield admin
    finally:
        stop()
        thread.join()


@pytest.fixture
def start_admin(tmp_path):
    (tmp_path / "agents").mkdir()
    for name, text in AGENTS.items():
        (tmp_path / f"agents/{name}.toml").write_text(UPSTREAM + text)
    with ExitStack() as stack:
        yield lambda state="state": stack.enter_context(
            serving(Admin(tmp_path / state, load_config(tmp_path)))
        )


@pytest.fixture
def admin(start_admin):
    return start_admin()


@pytest.fixture
def stranger(admin):
    with httpx.Client(base_url=admin.url, trust_env=False, verify=False) as client:
        yield client


@pytest.fixture
def client(admin, stranger):
    stranger.headers["authorization"] = f"Bearer {admin.token}"
    return stranger
