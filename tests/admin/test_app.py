import subprocess
import sys

import pytest

from ibexd.admin.app import MAX_BODY_BYTES


def test_health_and_metrics_need_no_token(stranger):
    assert stranger.get("/healthz").text == "ok\n"
    assert stranger.head("/healthz").status_code == 200
    metrics = stranger.get("/metrics")
    assert metrics.text == "up 1\n"
    assert metrics.headers["content-type"].startswith("text/plain; version=0.0.4")


def test_readiness_follows_the_problems(admin, stranger):
    assert stranger.get("/readyz").status_code == 200
    admin.problems += ["draining", "the log cannot be written"]
    response = stranger.get("/readyz")
    assert (response.status_code, response.text) == (503, "draining\nthe log cannot be written\n")
    assert stranger.get("/healthz").status_code == 200


@pytest.mark.parametrize("path", ["/healthz", "/tester"])
def test_a_huge_body_is_refused_and_the_listener_goes_on(stranger, path):
    assert stranger.post(path, content=bytes(3 * MAX_BODY_BYTES)).status_code == 413
    assert stranger.get("/healthz").status_code == 200


def test_starting_does_not_load_the_dashboard(tmp_path):
    script = """if True:
        import pathlib, sys
        from ibexd.admin.app import create_app
        create_app(pathlib.Path(sys.argv[1]), None, bytes, list)
        print(sorted({"jinja2", "starlette"} & set(sys.modules)))
    """
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]) == b"[]\n"
    assert (tmp_path / "admin-token").stat().st_mode & 0o777 == 0o600
