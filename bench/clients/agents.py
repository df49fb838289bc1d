"""How each coding agent is set up, started and told to use its tools. See docs/clients.md."""

import json
from pathlib import Path
from typing import NamedTuple, Protocol

from bench.clients.wire import Anthropic, Call, Gemini, Responses, Wire


class Setup(NamedTuple):
    environment: dict[str, str]
    home_files: dict[str, str]


class Agent(Protocol):
    name: str
    package: str
    version: str
    script: str
    """What Node runs, within the package."""
    wire: Wire

    def setup(self, url: str, key: str) -> Setup: ...

    def arguments(self, prompt: str, *, resume: bool) -> list[str]: ...

    def read(self, path: Path) -> Call: ...

    def write(self, path: Path, text: str) -> Call: ...


class ClaudeCode:
    name, package, version = "claude", "@anthropic-ai/claude-code", "2.1.358"
    script = "cli-wrapper.cjs"
    wire: Wire = Anthropic()

    def setup(self, url: str, key: str) -> Setup:
        return Setup({"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": key}, {})

    def arguments(self, prompt: str, *, resume: bool) -> list[str]:
        return ["--permission-mode", "acceptEdits", *["--continue"] * resume, "-p", prompt]

    def read(self, path: Path) -> Call:
        return Call("Read", {"file_path": str(path)})

    def write(self, path: Path, text: str) -> Call:
        return Call("Write", {"file_path": str(path), "content": text})


class Codex:
    """Its default model has one tool, `exec`, which takes JavaScript that calls the others."""

    name, package, version = "codex", "@openai/codex", "0.177.4"
    script = "bin/codex.js"
    wire: Wire = Responses()

    def setup(self, url: str, key: str) -> Setup:
        config = (
            'model_provider = "ibexd"\n\n'
            "[model_providers.ibexd]\n"
            'name = "ibexd"\n'
            f'base_url = "{url}/v1"\n'
            'env_key = "OPENAI_API_KEY"\n'
        )
        return Setup({"OPENAI_API_KEY": key}, {".codex/config.toml": config})

    def arguments(self, prompt: str, *, resume: bool) -> list[str]:
        options = ["--skip-git-repo-check", "--sandbox", "workspace-write"]
        return ["exec", *options, *["resume", "--last"] * resume, prompt]

    def read(self, path: Path) -> Call:
        command = json.dumps({"cmd": f"cat {path.name}"})
        return Call("exec", f"text((await tools.exec_command({command})).output)")

    def write(self, path: Path, text: str) -> Call:
        added = "".join(f"+{line}\n" for line in text.splitlines())
        patch = f"*** Begin Patch\n*** Add File: {path.name}\n{added}*** End Patch"
        return Call("exec", f"text(await tools.apply_patch({json.dumps(patch)}))")


class CodexOnItsOwnProvider(Codex):
    """This way it tries a WebSocket first, which ibexd refuses."""

    name = "codex-openai"

    def setup(self, url: str, key: str) -> Setup:
        config = f'openai_base_url = "{url}/v1"\n'
        return Setup({"CODEX_API_KEY": key}, {".codex/config.toml": config})


class GeminiCli:
    name, package, version = "gemini", "@google/gemini-cli", "0.72.0"
    script = "bundle/gemini.js"
    wire: Wire = Gemini()

    def setup(self, url: str, key: str) -> Setup:
        settings = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
        return Setup(
            {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": key},
            {".gemini/settings.json": json.dumps(settings)},
        )

    def arguments(self, prompt: str, *, resume: bool) -> list[str]:
        options = ["--skip-trust", "--approval-mode", "auto_edit"]
        return [*options, *["--resume", "latest"] * resume, "-p", prompt]

    def read(self, path: Path) -> Call:
        return Call("read_file", {"file_path": str(path)})

    def write(self, path: Path, text: str) -> Call:
        return Call("write_file", {"file_path": str(path), "content": text})


AGENTS: list[Agent] = [ClaudeCode(), Codex(), CodexOnItsOwnProvider(), GeminiCli()]
