import html
import re
from datetime import UTC, datetime, timedelta

import pytest

from ibexd.admin.pages.overview import RANGES
from ibexd.admin.pages.requests import PAGE_SIZE
from ibexd.admin.pages.tester import MAX_TEXT_RUNES
from ibexd.log.records import Finding, LossRecord
from tests.support.logs import reply, request_record, verdict_on, write_log


def text_of(response):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text)).split())


def listed(response):
    return re.findall(r'href="/requests/(req_\w+)"', response.text)


def ago(**age):
    return datetime.now(UTC) - timedelta(**age)


@pytest.mark.parametrize(
    ("path", "advice"),
    [("/", "No requests yet"), ("/requests", "No requests yet"), ("/flagged", "[[review]]")],
)
def test_an_empty_log_says_what_to_do(client, path, advice):
    assert advice in text_of(client.get(path))


def test_the_overview_sums_the_chosen_agent_and_range(admin, client):
    found = (Finding("email", "content", "redact", 3),)
    records = [
        request_record(time=ago(days=2), agent="retired"),
        request_record(findings=found, first_text_held_ms=30, mean_held_ms=2),
        request_record(first_text_held_ms=10, mean_held_ms=4),
        request_record(agent="strict", outcome="blocked"),
        LossRecord(ago(seconds=1), requests=2),
    ]
    write_log(admin.state_dir, [*records, verdict_on(records[1])])
    hour = text_of(client.get("/"))
    for fact in ("Requests 3 ", "Findings 3 ", "Blocked 1 ", "Flagged 1 ", "held 20 ms", "email 3"):
        assert fact in hour
    assert "2 log records could not be written" in hour
    assert "Requests 4 " in text_of(client.get("/?range=7d"))
    assert "Requests 1 " in text_of(client.get("/?agent=strict"))
    assert "No requests in the last hour" in text_of(client.get("/?agent=retired"))


@pytest.mark.parametrize("span", RANGES)
def test_a_bar_leads_to_the_requests_that_it_counts(admin, client, span):
    records = [request_record(time=ago(seconds=1) - RANGES[span].step * n) for n in (12, 3, 0)]
    write_log(admin.state_dir, records)
    bars = re.findall(r'href="([^"]*until=[^"]*)"', client.get(f"/?range={span}").text)
    assert [listed(client.get(html.unescape(bar))) for bar in bars] == [[r.id] for r in records]


def test_rare_rules_are_summed_in_the_legend(admin, client):
    found = tuple(Finding(f"rule-{n}", "content", "redact", n) for n in range(1, 15))
    write_log(admin.state_dir, [request_record(findings=found)])
    assert "rule-4 4 rule-3 3 other rules 3" in text_of(client.get("/"))


def test_each_filter_narrows_the_list(admin, client):
    old = request_record(time=ago(hours=3), model="a/b c")
    blocked = request_record(
        agent="strict", outcome="blocked", status=422, findings=(Finding("iban", "x", "block"),)
    )
    text, plain = reply("the quarterly figures")
    write_log(admin.state_dir, [old, blocked, text, plain])
    for query, expected in {
        "agent=&search=+": [plain, blocked, old],
        "agent=strict": [blocked],
        "outcome=blocked": [blocked],
        "status=422": [blocked],
        "status=0": [],
        "rule=iban": [blocked],
        "findings=1": [blocked],
        "model=a/b+c": [old],
        "since=1h": [plain, blocked],
        "until=1h": [old],
        "search=Quarterly": [plain],
        "search=quarterly&agent=strict": [],
    }.items():
        assert listed(client.get(f"/requests?{query}")) == [each.id for each in expected], query
    assert client.get(f"/requests?search={old.id}").headers["location"] == f"/requests/{old.id}"


@pytest.mark.parametrize("path", ["/requests", "/flagged"])
def test_pages_keep_the_filter_and_miss_nothing(admin, client, path):
    records = [
        request_record(time=ago(minutes=n), agent=("support", "strict")[n % 2])
        for n in range(2 * PAGE_SIZE + 10)
    ]
    write_log(admin.state_dir, [*records, *map(verdict_on, records)])
    first = client.get(f"{path}?agent=support")
    second = client.get(html.unescape(re.search(r'rel="next" href="([^"]*)"', first.text)[1]))
    assert listed(first) + listed(second) == [record.id for record in records[::2]]
    assert 'rel="next"' not in second.text


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("/requests?since=yesterday", "'yesterday' is not a time"),
        ("/requests?until=99999999999d", "is not a time"),
        ("/requests?since=1h&until=2h", "'since' must be earlier"),
        ("/requests?outcome=fine", "'fine' is not an outcome"),
        ("/requests?status=²", "not an HTTP status"),
        ("/requests?findings=no", "either 1 or left out"),
        ("/requests?cursor=7", "not a cursor"),
        ("/requests?search=***", "at least one letter or digit"),
        ("/requests?agnet=support", "'agnet' is not a filter"),
        ("/flagged?cursor=%00", "not a cursor"),
        ("/?range=1y", "choose from 15m, 1h"),
        ("/tester?agent=absent", "choose from strict, support"),
    ],
)
def test_a_bad_filter_gets_a_clear_message(client, path, message):
    response = client.get(path)
    assert response.status_code == 400
    assert message in text_of(response)


def test_unknown_pages_requests_and_methods_are_named(client):
    assert client.get("/absent").status_code == 404
    assert "no request 'req_x'" in text_of(client.get("/requests/req_x"))
    refused = client.delete("/requests")
    assert (refused.status_code, "GET" in refused.headers["allow"]) == (405, True)


def test_a_request_shows_what_the_log_knows(admin, client):
    text, request = reply(
        "Ask [REDACTED:email] or [MASKED:phone:k3j2].",
        outcome="incomplete",
        error="upstream_incomplete",
        findings=(Finding("email", "content", "redact", 2),),
        duration_ms=1840,
        text_capped=True,
        reviews=("tone", "refunds"),
    )
    write_log(
        admin.state_dir, [text, request, verdict_on(request, score=0.9, reason="It is curt.")]
    )
    response = client.get(f"/requests/{request.id}")
    assert '<mark class="redact">[REDACTED:email]</mark>' in response.text
    assert '<mark class="mask">[MASKED:phone:k3j2]</mark>' in response.text
    for fact in (
        "reply stopped short. Its code is upstream_incomplete",
        "max_text_bytes",
        "email redact content 2",
        "flag tone score 0.90 It is curt.",
        "waiting refunds",
        "In all 1.84 s",
    ):
        assert fact in text_of(response)


def test_only_flags_are_listed_as_flagged(admin, client):
    flagged, passed = request_record(), request_record()
    verdicts = [
        verdict_on(flagged, reason="It is curt."),
        verdict_on(flagged, "pass", "refunds", reason="No refund."),
        verdict_on(passed, "pass"),
    ]
    write_log(admin.state_dir, [flagged, passed, *verdicts])
    response = client.get("/flagged")
    assert listed(response) == [flagged.id]
    assert "It is curt." in response.text
    assert "No refund." not in response.text


def test_a_damaged_index_is_reported(admin, client):
    write_log(admin.state_dir, reply("hello"))
    (admin.state_dir / "log/index.sqlite").write_bytes(b"not a database" * 500)
    response = client.get("/requests")
    assert response.status_code == 503
    assert "will be rebuilt" in response.text


def test_the_tester_follows_a_reload_and_writes_nothing_down(admin, client, caplog):
    caplog.set_level("DEBUG", "ibexd")
    form = {"agent": "support", "text": "Ask about Bluebell."}
    assert "Nothing would be caught" in client.post("/tester", data=form).text
    admin.configure("support", '[guard]\nquarantine = ["Bluebell"]')
    assert "Ask about [REDACTED:" in text_of(client.post("/tester", data=form))
    assert [path.name for path in admin.state_dir.iterdir()] == ["admin-token"]
    assert "Bluebell" not in caplog.text


def test_the_tester_takes_its_longest_text_in_any_script_and_no_more(client):
    assert client.post("/tester", data={"text": "🐐" * MAX_TEXT_RUNES}).status_code == 200
    response = client.post("/tester", data={"text": "x" * (MAX_TEXT_RUNES + 1)})
    assert response.status_code == 400
    assert "ibexd scan" in response.text


def test_an_unexpected_error_quotes_no_text(client, monkeypatch, caplog):
    def fail(policy, text):
        raise KeyError(text)

    monkeypatch.setattr("ibexd.admin.pages.tester.findings", fail)
    response = client.post("/tester", data={"text": "Bluebell"})
    assert response.status_code == 500
    assert "failed with KeyError" in caplog.text
    assert "Bluebell" not in caplog.text + response.text
