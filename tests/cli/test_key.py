import hashlib
import os
import re
import subprocess

import pytest
from click.testing import CliRunner

from ibexd.cli.main import ibexd
from ibexd.config.load import load_config
from ibexd.errors import ConfigError
from tests.support.daemon import IBEXD
from tests.support.gateway import RunningGateway

AGENT = '# Über the bot\n\n# Its upstream\n[upstream]\nurl   = "http://127.0.0.1:9"  # aligned\n'


@pytest.fixture
def path(tmp_path):
    (tmp_path / "agents").mkdir()
    (tmp_path / "agents/bot.toml").write_text(AGENT)
    return tmp_path / "agents/bot.toml"


def new_key(path, agent="bot"):
    arguments = ["key", "new", agent, "--config", str(path.parents[1])]
    return CliRunner().invoke(ibexd, arguments, catch_exceptions=False).stdout.removesuffix("\n")


def digest(key):
    return hashlib.sha256(key.encode()).hexdigest()


def stored(path):
    return load_config(path.parents[1]).agents["bot"].settings.keys_sha256


def test_a_new_key_opens_the_agent(path, upstream, tmp_path):
    path.write_text(AGENT.replace("http://127.0.0.1:9", upstream.url))
    key = new_key(path)
    assert re.fullmatch(r"ibx_[A-Za-z0-9_-]{43}", key)
    assert key not in path.read_text()
    gateway = RunningGateway(tmp_path, tmp_path / "state")
    answers = [gateway.http.get("/bot/v1/models", headers={"x-api-key": k}) for k in (key, "ibx_")]
    gateway.stop()
    assert [answer.status_code for answer in answers] == [200, 401]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_nothing_else_in_the_file_changes(path, newline, encoding):
    path.write_text(AGENT, encoding, newline=newline)
    first, second = digest(new_key(path)), digest(new_key(path))
    expected = f'keys_sha256 = ["{first}", "{second}"]\n\n{AGENT}'
    assert path.read_bytes() == expected.replace("\n", newline).encode(encoding)


def test_comments_on_keys_stay_with_them(path):
    old = f'keys_sha256 = [\n    "{"0" * 64}",  # the web shop\n'
    path.write_text(f"{old}]\n{AGENT}")
    key = new_key(path)
    assert path.read_text() == f'{old}    "{digest(key)}",\n]\n{AGENT}'


def test_mode_owner_and_a_link_are_kept(path, tmp_path):
    real = path.rename(tmp_path / "kept-elsewhere")
    path.symlink_to(real)
    real.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(real, 1234, 5678)
    before = real.stat()
    key = new_key(path)
    after = real.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (0o100640, before.st_uid, before.st_gid)
    assert path.is_symlink()
    assert stored(path) == (digest(key),)


def test_commands_at_once_lose_no_key(path):
    command = [*IBEXD, "key", "new", "bot", "--config", path.parents[1]]
    running = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    keys = [each.communicate()[0].strip() for each in running]
    assert sorted(stored(path)) == sorted(map(digest, keys))


@pytest.mark.parametrize(
    ("agent", "text", "message"),
    [
        ("bott", AGENT, "no file for the agent 'bott'; did you mean 'bot'"),
        ("../agents/bot", AGENT, "no file for the agent"),
        ("bot", "not TOML", "line 1"),
        ("bot", 'keys_sha256 = "one"', "keys_sha256 must be an array"),
        ("bot", "[[keys_sha256]]", "keys_sha256 must be an array"),
    ],
)
def test_a_mistake_changes_nothing(path, agent, text, message):
    path.write_text(text)
    with pytest.raises(ConfigError, match=message):
        new_key(path, agent)
    assert path.read_text() == text
