import pytest
from click.testing import CliRunner

from ibexd.admin.token import SIGN_IN_SECONDS, Credentials, admin_token, sign_in_link
from ibexd.cli.dashboard import dashboard
from tests.support.logs import reply, write_log


@pytest.mark.parametrize("authorization", [None, b"Bearer wrong", b"Bearer", b"Bearer \xff\xfe"])
def test_every_page_needs_the_token(admin, stranger, authorization):
    records = reply("a private reply", model="private-model")
    write_log(admin.state_dir, records)
    headers = {"authorization": authorization} if authorization else {}
    for path in ("/", "/requests", f"/requests/{records[0].id}", "/flagged", "/tester", "/absent"):
        response = stranger.get(path, headers=headers)
        assert response.status_code == 401
        assert response.headers["www-authenticate"].startswith("Bearer")
        assert "private" not in response.text
    assert stranger.post("/tester", data={"text": "x"}, headers=headers).status_code == 401


def test_only_the_static_files_are_public(stranger):
    assert stranger.get("/static/dashboard.css").status_code == 200
    for path in ("/static/%2e%2e/token.py", "/static/%2e%2e/requests", "/static/%00", "/static/"):
        assert stranger.get(path).status_code == 404


def test_the_link_sets_a_cookie_that_is_not_the_token(admin, stranger):
    response = stranger.get(admin.link)
    assert (response.status_code, response.headers["location"]) == (303, "/")
    cookie = response.headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=lax" in cookie
    assert admin.token not in cookie
    assert stranger.get("/").status_code == 200


def test_a_wrong_link_does_not_sign_in(stranger):
    response = stranger.get("/sign-in?token=wröng")
    assert response.status_code == 401
    assert "not this daemon" in response.text
    assert not stranger.cookies


def test_a_huge_sign_in_form_is_refused(stranger):
    assert stranger.post("/sign-in", data={"token": "x" * 100_000}).status_code == 413


def test_a_cookie_holds_for_every_worker_and_no_other_daemon(admin, start_admin, stranger):
    worker, other = start_admin(), start_admin("other-state")
    stranger.get(admin.link)
    assert stranger.get(worker.url).status_code == 200
    assert stranger.get(other.url).status_code == 401
    stranger.get(other.link)
    assert [stranger.get(each.url).status_code for each in (admin, other)] == [200, 200]


def test_a_cookie_expires_and_cannot_be_extended():
    credentials = Credentials("token")
    cookie = credentials.new_cookie(now=1000)
    assert credentials.accepts_cookie(cookie, now=999 + SIGN_IN_SECONDS)
    assert not credentials.accepts_cookie(cookie, now=1000 + SIGN_IN_SECONDS)
    for forged in ("9" + cookie, "", ".", "é.é", cookie.partition(".")[0]):
        assert not credentials.accepts_cookie(forged, now=1000)


@pytest.mark.parametrize(
    "destination", ["//other.invalid", "/\\other.invalid", "/\t/other.invalid", "http://x.invalid"]
)
def test_signing_in_never_leads_to_another_site(admin, stranger, destination):
    response = stranger.post("/sign-in", data={"token": admin.token, "next": destination})
    assert response.headers["location"] == "/"


@pytest.mark.parametrize(
    "headers",
    [
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
        {"origin": "http://other.invalid"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
    ],
)
def test_a_cross_site_post_is_forbidden(admin, client, headers):
    for path in ("/tester", "/sign-in", "/sign-out"):
        assert client.post(path, data={"token": admin.token}, headers=headers).status_code == 403
    assert client.get("/", headers=headers).status_code == 200  # a link in an alert
    assert client.post("/tester", headers={"origin": admin.url}).status_code == 200


def test_every_answer_carries_the_content_security_policy(client):
    for path in ("/", "/absent", "/sign-in", "/static/icon.svg", "/?range=x"):
        headers = client.get(path).headers
        assert "default-src 'none'" in headers["content-security-policy"]
        assert "unsafe" not in headers["content-security-policy"]
        assert headers["cache-control"] == "no-store"


@pytest.mark.parametrize(
    ("listener", "host"), [("0.0.0.0:1", "127.0.0.1:1"), ("[::]:1", "[::1]:1"), ("box:1", "box:1")]
)
def test_the_link_names_an_address_that_can_be_opened(tmp_path, listener, host):
    link = sign_in_link(tmp_path, listener)
    assert link == f"http://{host}/sign-in?token={admin_token(tmp_path)}"


def test_the_command_prints_a_link_that_signs_in(admin, stranger):
    arguments = ["--state-dir", admin.state_dir, "--admin-listen", admin.address]
    result = CliRunner().invoke(dashboard, arguments)
    assert result.stderr == ""
    assert stranger.get(result.stdout.strip(), follow_redirects=True).status_code == 200


def test_the_command_reads_the_configuration_and_a_credential(tmp_path):
    (tmp_path / "ibexd.toml").write_text('[server]\nadmin_listen = "127.0.0.1:9999"')
    token = admin_token(tmp_path)
    arguments = ["--state-dir", tmp_path / "state", "--config", tmp_path]
    result = CliRunner().invoke(dashboard, arguments, env={"CREDENTIALS_DIRECTORY": str(tmp_path)})
    assert result.stdout == f"http://127.0.0.1:9999/sign-in?token={token}\n"


def test_the_command_makes_no_token_of_its_own(tmp_path):
    result = CliRunner().invoke(dashboard, ["--state-dir", tmp_path])
    assert "give its --state-dir" in str(result.exception)
    assert (result.stdout, list(tmp_path.iterdir())) == ("", [])
