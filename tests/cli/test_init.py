import re
import subprocess

import pytest
from click.testing import CliRunner

from ibexd.cli.main import ibexd
from ibexd.config.load import load_config
from ibexd.config.server import DaemonSettings
from ibexd.errors import ConfigError
from tests.support.daemon import IBEXD


def run(*arguments):
    return CliRunner().invoke(ibexd, list(map(str, arguments)), catch_exceptions=False)


def test_the_three_commands_share_a_default_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    with pytest.raises(ConfigError, match="the folder does not exist; 'ibexd init' makes one"):
        run("check")
    assert f"  ibexd --config {tmp_path}/ibexd\n" in run("init").output
    run("key", "new", "default")
    assert re.search("client keys +1\n", run("check").output)


def test_every_commented_setting_works_and_the_daemons_are_defaults(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "a-provider-key")
    run("--config", tmp_path, "init")
    for path in tmp_path.rglob("*.toml"):
        path.write_text(re.sub(r"(?m)^# (?=[\w-]+ = |\[\[)", "", path.read_text()))
    config = load_config(tmp_path)
    assert config.settings == DaemonSettings()
    assert config.agents["default"].provider_key == "a-provider-key"
    assert config.agents["default"].policy.rules[0].name == "ticket"


@pytest.mark.parametrize("name", ["ibexd.toml", "agents/default.toml", "agents/mine.toml"])
def test_an_existing_configuration_is_left_alone(tmp_path, name):
    (tmp_path / "agents").mkdir()
    (tmp_path / name).write_text("mine")
    with pytest.raises(ConfigError, match=f"{name} exists already"):
        run("init", "--config", tmp_path)
    assert [path.read_text() for path in tmp_path.rglob("*.toml")] == ["mine"]


def test_a_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigError, match=r"cannot write .*: Not a directory"):
        run("init", "--config", tmp_path / "file")


def test_a_failed_write_leaves_the_way_clear_for_another_try(tmp_path):
    command = [*IBEXD, "init", "--config", tmp_path]
    # The limit would cut cached bytecode short too.
    limited = ["prlimit", "--fsize=600", "env", "PYTHONDONTWRITEBYTECODE=1", *command]
    failed = subprocess.run(limited, capture_output=True)
    assert b"cannot write" in failed.stderr
    assert subprocess.run(command, capture_output=True).returncode == 0
