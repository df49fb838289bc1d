"""One agent's session through a fresh gateway, in a fresh home folder."""

import contextlib
import hashlib
import os
import secrets
import shutil
import signal
import subprocess
import time
from pathlib import Path

from bench.clients.agents import Agent
from bench.clients.model import COPY, SOURCE, Model
from bench.clients.scenarios import KEEP_ALIVE_SECONDS, Scenario
from tests.support.credentials import example
from tests.support.daemon import Daemon
from tests.support.gateway import write_config
from tests.support.upstream import Request, Upstream

TURN_SECONDS = 300


class Session:
    """After `run`, its folder holds the agent's output and every request that went up."""

    def __init__(self, agent: Agent, scenario: Scenario, folder: Path) -> None:
        self.agent, self.scenario, self.folder = agent, scenario, folder
        self.home, self.project = folder / "home", folder / "project"
        self.client_key = f"client-{secrets.token_hex()}"
        self.provider_key = f"provider-{secrets.token_hex()}"
        self.values = [
            example("github-token"),
            example("slack-token"),
            f"Zq7{secrets.token_hex(8)}",
        ]
        self.settings = (
            "SHOP_GITHUB_TOKEN={}\nSHOP_SLACK_TOKEN={}\n"
            "SHOP_DATABASE_URL=postgres://shop:{}@db.internal/shop\nSHOP_PORT=8080\n"
        ).format(*self.values)
        self.model = Model(agent, self.project, scenario)
        self.requests: list[Request] = []
        self.broken_seals = 0
        self.statuses: list[int] = []
        self.output = ""
        self.seconds = 0.0

    def run(self, installed: Path) -> None:
        _write_files(self.project, {SOURCE: self.settings})
        (self.home / "tmp").mkdir(parents=True)
        with contextlib.ExitStack() as stack:
            upstream = Upstream()
            stack.callback(upstream.stop)
            upstream.script, self.requests = self.model, upstream.requests
            self._configure(self.folder / "config", upstream.url)
            options = ("--config", self.folder / "config", "--state-dir", self.folder / "state")
            daemon = stack.enter_context(Daemon(*options, env={"PROVIDER_KEY": self.provider_key}))
            setup = self.agent.setup(f"{daemon.ready().url}/coding", self.client_key)
            _write_files(self.home, setup.home_files)

            self._turn(installed, setup.environment, f"Copy {SOURCE} to {COPY}.", resume=False)
            if not self.scenario.is_blocked:  # a second turn takes the answer back up
                self._turn(installed, setup.environment, "Say that again.", resume=True)
            self.broken_seals = int(daemon.metric("broken_seals_total"))
        _write_files(self.folder, {"output.txt": self.output})
        sent = {f"{number}.json": each.body.decode() for number, each in enumerate(self.requests)}
        _write_files(self.folder / "requests", sent)

    def _configure(self, folder: Path, url: str) -> None:
        scenario, digest = self.scenario, hashlib.sha256(self.client_key.encode()).hexdigest()
        lines = {
            f'keys_sha256 = ["{digest}"]': scenario.has_keys,
            "force_nonstream = true": scenario.forces,
            "guard.mask_requests = true": scenario.masks,
            f'upstream.url = "{url}"': True,
            'upstream.api_key_env = "PROVIDER_KEY"': scenario.has_keys,
        }
        agent = "".join(f"{line}\n" for line, is_wanted in lines.items() if is_wanted)
        server = f"server.replay_keep_alive_seconds = {KEEP_ALIVE_SECONDS}" * scenario.is_slow
        write_config(folder, {"coding": agent}, server)

    def _turn(
        self, installed: Path, settings: dict[str, str], prompt: str, *, resume: bool
    ) -> None:
        agent, started_at = self.agent, time.monotonic()
        script = installed / "node_modules" / agent.package / agent.script
        basics = {"HOME": str(self.home), "TMPDIR": str(self.home / "tmp"), "PATH": os.defpath}
        with subprocess.Popen(
            [shutil.which("node") or "node", script, *agent.arguments(prompt, resume=resume)],
            cwd=self.project,
            env=basics | settings,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                process.communicate(timeout=TURN_SECONDS)
            except subprocess.TimeoutExpired:
                pass  # the exit status tells
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            self.output += process.communicate()[0]
        self.statuses.append(process.returncode)
        self.seconds += time.monotonic() - started_at


def _write_files(folder: Path, files: dict[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
