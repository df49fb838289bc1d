import pytest

from ibexd.config.files import convert
from ibexd.config.log import LogSettings
from ibexd.config.review import AlertSettings, ReviewSettings, require_logged_replies
from ibexd.errors import ConfigError

REVIEW = {"name": "tone", "url": "http://127.0.0.1/"}


@pytest.mark.parametrize(
    ("table", "data", "message"),
    [
        (ReviewSettings, REVIEW | {"model": "m"}, "model and rubric go together"),
        (ReviewSettings, REVIEW | {"model": "m", "rubric": " "}, "rubric"),
        (ReviewSettings, REVIEW | {"sample": 10}, "sample"),
        (ReviewSettings, REVIEW | {"sample": float("nan")}, "sample"),
        (ReviewSettings, REVIEW | {"url": "localhost/hush"}, "must be a URL"),
        (ReviewSettings, REVIEW | {"url": "http://me:hush@127.0.0.1/"}, "no user name"),
        (ReviewSettings, REVIEW | {"api_key_env": "A", "api_key_file": "a"}, "only one"),
        (AlertSettings, {"url": "ftp://127.0.0.1/hush"}, "must be a URL"),
        (AlertSettings, {"url": "http://127.0.0.1/", "url_env": "A"}, "only one"),
        (AlertSettings, {"on": ["flaged"]}, "did you mean 'flagged'"),
    ],
)
def test_a_mistake_is_named_and_a_url_is_not(table, data, message):
    with pytest.raises(ConfigError, match=message) as failure:
        convert(data, table, "file")
    assert "hush" not in str(failure.value)


def test_the_webhook_can_come_from_the_environment(monkeypatch):
    settings = AlertSettings(url_env="IBEXD_TEST_HOOK")
    with pytest.raises(ConfigError, match="IBEXD_TEST_HOOK"):
        settings.webhook()
    monkeypatch.setenv("IBEXD_TEST_HOOK", "http://127.0.0.1/hook\n")
    assert settings.webhook() == "http://127.0.0.1/hook"


def test_reviews_need_the_text_in_the_log():
    require_logged_replies([], LogSettings(bodies="none"))
    require_logged_replies([ReviewSettings(**REVIEW)], LogSettings())
    with pytest.raises(ConfigError, match="'tone' reads replies from the log"):
        require_logged_replies([ReviewSettings(**REVIEW)], LogSettings(bodies="none"))
