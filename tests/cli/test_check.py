import re

import pytest
from click.testing import CliRunner

from ibexd.cli.main import ibexd
from ibexd.errors import ConfigError
from tests.support.gateway import write_config

UPSTREAM = '\n[upstream]\nurl = "http://127.0.0.1:9"\n'


@pytest.fixture
def check(tmp_path):
    def check(agent="", *flags, upstream="", server=""):
        write_config(tmp_path, {"bot": agent + UPSTREAM + upstream}, server)
        arguments = ["check", "--config", str(tmp_path), *flags]
        return CliRunner().invoke(ibexd, arguments, catch_exceptions=False).output

    return check


def rows(output):
    return dict(re.findall(r"(?m)^  (\S.*?)  +(.*)$", output))


def test_defaults_are_spelled_out(check):
    shown = rows(check())
    assert shown["path"] == "/bot/"
    assert shown["in text"] == "redact secrets, pii, contact"
    assert shown["in tool calls"] == "block secrets, pii; flag contact"
    assert shown["holdback"] == "exact"


def test_what_follows_from_other_settings_is_shown_and_no_secret_is(check, monkeypatch):
    monkeypatch.setenv("PROVIDER", "hidden-key")
    agent = """
        force_nonstream = ["slow"]
        [guard]
        packs = ["secrets"]
        actions = { github-token = "block" }
        quarantine = ["hidden words"]
        rules = [{ name = "ticket", pattern = "hidden[0-9]", action = "flag" }]
    """
    output = check(agent, upstream='api_key_env = "PROVIDER"\nproxy = "http://a:hidden@localhost"')
    shown = rows(output)
    assert shown["in text"] == "flag custom; redact secrets, quarantine; block github-token"
    assert shown["holdback"] == "a fixed window of 64 runes"
    assert shown["forced whole"] == "slow"
    assert shown["provider key"] == "the environment variable PROVIDER"
    assert "hidden" not in output
    assert rows(check(agent, "--force-nonstream"))["forced whole"] == "every reply"


def test_other_listeners_than_loopback_need_keys(check):
    everywhere = '[server]\nlisten = "0.0.0.0:8787"'
    with pytest.raises(ConfigError, match="ibexd key new bot"):
        check(server=everywhere)
    with pytest.raises(ConfigError, match="ibexd key new bot"):
        check("", "--listen", "[::]:8787")
    assert rows(check(f"keys_sha256 = ['{'0' * 64}']", server=everywhere))["client keys"] == "1"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"server": '[server]\ntls_cert_file = "c"\ntls_key_file = "k"'}, "c: No such file"),
        ({"upstream": 'api_key_credential = "openai"'}, "credential 'openai' is missing"),
    ],
)
def test_credentials_are_read_unless_that_is_turned_off(check, settings, message):
    with pytest.raises(ConfigError, match=message):
        check(**settings)
    assert "is valid" in check("", "--no-credentials", **settings)
