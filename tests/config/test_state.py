from concurrent.futures import ThreadPoolExecutor

from ibexd.config.state import private_secret


def test_a_secret_is_made_once_however_many_ask(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        [secret] = set(pool.map(lambda _: private_secret(tmp_path, "secret-key"), range(8)))
    assert [path.read_text() for path in tmp_path.iterdir()] == [f"{secret.hex()}\n"]
    assert private_secret(tmp_path, "admin-token") != secret


def test_a_systemd_credential_takes_the_files_place(tmp_path, monkeypatch):
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    (tmp_path / "secret-key").write_text("ab" * 32 + "\r\n")
    assert private_secret(tmp_path / "state", "secret-key") == b"\xab" * 32
    assert not (tmp_path / "state").exists()
