import json
import subprocess

import pytest

from tests.support.daemon import IBEXD
from tests.support.gateway import write_config


def run(*arguments, given=b""):
    return subprocess.run([*IBEXD, *arguments], input=given, capture_output=True, check=False)


def test_only_the_matches_change(tmp_path):
    text = "\ufeff😀 ann@example.com\r\nend"
    (tmp_path / "a.txt").write_bytes(text.encode())
    expected = text.replace("ann@example.com", "[REDACTED:email]")
    assert run("scan", tmp_path / "a.txt").stdout == expected.encode()
    span = json.loads(run("scan", "--json", given=text.encode()).stdout)
    assert span == {"rule": "email", "start": 3, "end": 18}


def test_a_pipe_is_redacted_as_it_arrives():
    with subprocess.Popen([*IBEXD, "scan"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as scan:
        scan.stdin.write(b"to ann@example.com\nand bob@exa")
        scan.stdin.flush()
        assert scan.stdout.readline() == b"to [REDACTED:email]\n"
        assert scan.communicate(b"mple.com")[0].endswith(b"[REDACTED:email]")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "latin-1"])
def test_other_encodings_are_refused_and_nothing_leaks(encoding):
    result = run("scan", given="é ann@example.com".encode(encoding))
    assert (result.returncode, result.stdout) == (1, b"")
    assert result.stderr.endswith(b"not UTF-8 text; convert it with iconv\n")


def test_an_agents_policy_needs_none_of_its_credentials(tmp_path):
    agent = '[upstream]\nurl = "http://127.0.0.1:1"\napi_key_env = "UNSET_KEY"\n'
    rule = '[[guard.rules]]\nname = "ticket"\npattern = "T-[0-9]+"\naction = "block"'
    folder = write_config(tmp_path, {"a": agent + rule, "b": agent})
    assert b"name an agent" in run("scan", "--config", folder).stderr
    assert b"--agent needs --config" in run("scan", "--agent", "a").stderr
    blocked = run("--config", folder, "scan", "--agent", "a", given=b"T-1")
    assert blocked.stderr == b"ibexd: the reply was blocked by the rule 'ticket'\n"
    listed = run("rules", "--json", "--config", folder, "--agent", "a").stdout.splitlines()
    assert json.loads(listed[0]).items() >= {"name": "ticket", "action": "block"}.items()


def test_rules_lists_the_opt_in_pack_as_off():
    rows = [line.split()[:3] for line in run("rules").stdout.decode().splitlines()]
    assert ["email", "contact", "redact"] in rows
    assert ["ip-address", "network", "off"] in rows
