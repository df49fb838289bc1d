import logging
import os
import signal
import socket
import ssl
import stat
from pathlib import Path

import httpx
import psutil
import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from ibexd.config.load import load_config
from ibexd.config.server import ServerSettings
from ibexd.errors import ConfigError
from ibexd.service.diagnostics import OneLine
from ibexd.service.listeners import Listeners
from ibexd.service.tls import listener_context
from tests.support.daemon import CHAT

TLS = '[server]\ntls_cert_file = "cert.pem"\ntls_key_file = "key.pem"\n'


def certify(folder):
    authority = trustme.CA()
    leaf = authority.issue_cert("127.0.0.1")
    leaf.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    leaf.private_key_pem.write_to_path(folder / "key.pem")
    return ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())


def test_a_plain_start(launch, configure, gate, tmp_path):
    folder = configure()
    (folder / "agents/other.toml").write_text((folder / "agents/default.toml").read_text())
    daemon = launch(wrapper=["sh", "-c", 'ulimit -Sn 256; umask 0; exec "$@"', "sh"]).ready()

    assert daemon.text() == daemon.text(f"/other{CHAT}") == gate.text
    assert "the redacted text of replies is kept" in daemon.lines[0]
    assert 'bodies = "none"' in daemon.lines[0]
    assert daemon.lines[1:] == [
        f"ibexd: the agent 'default' has the base URL {daemon.url}",
        f"ibexd: the agent 'other' has the base URL {daemon.url}/other",
    ]
    assert daemon.workers() == []
    soft, hard = psutil.Process(daemon.process.pid).rlimit(psutil.RLIMIT_NOFILE)
    assert soft == hard
    assert "Umask:\t0077" in Path(f"/proc/{daemon.process.pid}/status").read_text()
    assert stat.S_IMODE((tmp_path / "state/secret-key").stat().st_mode) == 0o600


def failure(daemon):
    assert daemon.wait() == 1
    [line] = daemon.lines
    return line


@pytest.mark.parametrize("flag", ["--listen", "--admin-listen"])
def test_a_port_in_use(launch, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        line = failure(launch(flag, address))
    assert line.startswith(f"ibexd: cannot listen on {address}: Address already in use")


def test_a_state_folder_that_cannot_be_written(launch, tmp_path):
    (tmp_path / "state").touch()
    assert "cannot write to the state folder" in failure(launch())


def test_what_keeps_workers_from_starting_is_said_once(launch, tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state/secret-key").write_text("short")
    assert "secret-key must hold 64 hexadecimal digits" in failure(launch("--workers", 3))


def test_workers_start_on_a_python_without_memfd(launch, gate, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os; vars(os).pop('memfd_create', None)")
    assert launch("--workers", 2, env={"PYTHONPATH": str(tmp_path)}).ready().text() == gate.text


def test_an_agent_without_keys_needs_loopback(launch):
    assert "the agent 'default' has no keys" in failure(launch("--listen", "0.0.0.0:0"))


def test_ctrl_c_during_the_start(launch, configure):
    os.mkfifo(slow := configure() / "agents/slow.toml")
    daemon = launch()
    with slow.open("w"):  # returns when the daemon is reading it
        daemon.send(signal.SIGINT)
        assert daemon.wait() == 0
    assert daemon.lines == []


@pytest.mark.parametrize(("given", "bound"), [("localhost:0", "127.0.0.1"), ("[::1]:0", "::1")])
def test_names_and_ipv6(given, bound):
    if bound not in [each.address for some in psutil.net_if_addrs().values() for each in some]:
        pytest.skip("needs IPv6 on loopback")
    listeners = Listeners.open(ServerSettings(listen=given, admin_listen=given))
    with listeners.proxy[0], listeners.admin[0]:
        assert listeners.addresses[0].host == bound
        socket.create_connection(listeners.addresses[0]).close()


def test_tls_takes_a_new_certificate_on_reload(launch, configure, workers):
    folder = configure(server=TLS)
    first = certify(folder)
    daemon = launch(*workers).ready()

    def post(trusted):
        return httpx.post(daemon.url + CHAT, json={"model": "m"}, verify=trusted, trust_env=False)

    assert daemon.url.startswith("https://")
    assert post(first).status_code == 200
    second = certify(folder)
    assert daemon.reload().startswith("reloaded")
    assert [post(second).status_code for _ in range(6)] == [200] * 6
    with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
        post(first)


def with_passphrase(pem):
    return serialization.load_pem_private_key(pem, None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"passphrase"),
    )


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("cert.pem", lambda _: b"text", "cert.pem holds no PEM certificate"),
        ("key.pem", lambda _: b"text", "key.pem holds no PEM private key"),
        ("key.pem", with_passphrase, "key.pem has a passphrase"),
        ("key.pem", lambda _: trustme.CA().private_key_pem.bytes(), "key values mismatch"),
        ("cert.pem", lambda pem: pem[:200], "cannot use .*cert.pem"),
    ],
)
def test_bad_tls_files(configure, name, spoil, message):
    folder = configure(server=TLS)
    certify(folder)
    (folder / name).write_bytes(spoil((folder / name).read_bytes()))
    with pytest.raises(ConfigError, match=message):
        listener_context(load_config(folder))


def test_a_diagnostic_is_one_line():
    error = ValueError("scanned text")
    record = logging.makeLogRecord({"msg": "a\nb\x1b[2J é", "exc_info": (ValueError, error, None)})
    assert OneLine().format(record) == r"ibexd: a\nb\x1b[2J é"
