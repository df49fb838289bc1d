"""How to start a gateway in front of the mock upstream, and how to start ibexd."""

import json
import socket
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

CLIENT_KEY = "sk-bench-" + "0123456789abcdef" * 2


@dataclass(frozen=True)
class Site:
    """Where one run of a gateway happens."""

    home: Path
    installed: Path
    port: int
    upstream_url: str
    ca_file: Path | None


@dataclass(frozen=True)
class Launch:
    """The gateway is ready when `ready_url` answers 200 or, with none, when its port is open."""

    command: list[object]
    environment: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    ready_url: str | None = None


class Gateway:
    """Trials that name the same instance share a process. A `slow` one runs once by default."""

    name: str
    upstream_tls = False
    redacts_bodies = True
    redacts_streams = True
    slow = False
    deferred_s = 0.1

    def install(self, folder: Path) -> None:
        """Put the program in `folder`, unless it is there."""

    def launch(self, site: Site) -> Launch:
        raise NotImplementedError


class Ibexd(Gateway):
    """ibexd with its defaults (all default packs, the log and metrics on) but for those given."""

    name = "ibexd"
    # The log writes a record up to 0.25 s after the reply, and indexes it up to 0.5 s after that.
    deferred_s = 0.75

    def __init__(self, *, upstream_tls=False, force_nonstream=False, **guard) -> None:
        self.upstream_tls = upstream_tls
        self._force_nonstream = force_nonstream
        self._guard = guard

    def launch(self, site: Site) -> Launch:
        settings = {"force_nonstream": self._force_nonstream, "upstream.url": site.upstream_url}
        if site.ca_file:
            settings["upstream.ca_file"] = str(site.ca_file)
        settings |= {f"guard.{key}": value for key, value in self._guard.items()}
        agents = site.home / "config/agents"
        agents.mkdir(parents=True)
        toml = "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
        (agents / "default.toml").write_text(toml)
        admin = f"127.0.0.1:{free_port(other_than=site.port)}"
        command = [
            *(sys.executable, "-m", "ibexd"),
            *("--config", agents.parent, "--state-dir", site.home / "state"),
            *("--listen", f"127.0.0.1:{site.port}", "--admin-listen", admin),
        ]
        return Launch(command, ready_url=f"http://{admin}/readyz")


def free_port(other_than: int | None = None) -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
        return free_port() if port == other_than else port
