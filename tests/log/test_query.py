import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from ibexd.log import filters
from ibexd.log.errors import BadQuery, UnknownRequest
from ibexd.log.query import Filter, LogReader, Text, parse_time
from ibexd.log.records import Finding, TextRecord
from tests.support.logs import reply, request_record, verdict_on, write_log

START = datetime(2026, 3, 1, tzinfo=UTC)


@pytest.fixture
def reader(tmp_path):
    with LogReader(tmp_path) as reader:
        yield reader


def all_ids(reader, where, limit=50):
    ids, cursor = [], None
    while True:
        page = reader.page(where, limit=limit, cursor=cursor)
        ids += [entry.request.id for entry in page.entries]
        if not (cursor := page.next_cursor):
            return ids


def test_a_log_that_does_not_exist_is_empty(reader):
    assert reader.page().entries == []
    assert reader.total(START, START + timedelta(days=1)).requests == 0
    with pytest.raises(UnknownRequest, match="req_x"):
        reader.get("req_x")


def test_interleaved_text_is_joined_across_segments(tmp_path, reader):
    one, other = request_record(), request_record()
    write_log(
        tmp_path,
        [
            TextRecord(one.id, "request", "user", "Hi"),
            TextRecord(one.id, "response", "content", "Good mor"),
            TextRecord(other.id, "response", "content", "Something else"),
        ],
    )
    verdict = verdict_on(one, reason="too cheerful")
    write_log(tmp_path, [TextRecord(one.id, "response", "content", "ning"), other, one, verdict])

    detail = reader.get(one.id)
    assert detail.request == one
    assert detail.verdicts == [verdict]
    assert detail.texts == [
        Text("request", "user", "Hi"),
        Text("response", "content", "Good morning"),
    ]
    assert reader.get(one.id).reply == "Good morning"
    assert all_ids(reader, Filter(search="hi morning")) == [one.id]


@pytest.fixture
def traffic(tmp_path):
    """Requests, the newest first, spread over three segments that overlap in time."""
    rng = random.Random(1)
    requests, segments = [], [[], [], []]
    for second in rng.sample(range(3 * 86400), 400):
        rules = rng.sample(["email", "mail", "card"], rng.randrange(3))
        word = rng.choice(["red", "green"])
        text, request = reply(
            word,
            time=START + timedelta(seconds=second),
            agent=rng.choice("ab"),
            model=rng.choice("mn"),
            upstream_model=rng.choice("nu"),
            path=rng.choice(["/x", "/y"]),
            status=rng.choice([0, 200]),
            outcome=rng.choice(["ok", "blocked"]),
            findings=tuple(Finding(rule, "content", "redact", 2) for rule in rules),
            first_text_held_ms=rng.choice([None, 2.0, 6.0]),
        )
        result = rng.choice(["pass", "flag", "error"])
        rng.choice(segments).extend([text, request])
        rng.choice(segments).extend(verdict_on(request, result, name) for name in "pq")
        requests.append((request, word, result))
    for records in segments:
        write_log(tmp_path, records)
    return sorted(requests, key=lambda item: item[0].time, reverse=True)


@pytest.mark.parametrize("most_seeks", [2000, 1])
def test_any_mix_of_filters_pages_like_a_plain_scan(reader, traffic, monkeypatch, most_seeks):
    monkeypatch.setattr(filters, "_MAX_KINDS_TO_SEEK", most_seeks)
    monkeypatch.setattr(filters, "_MAX_FLAGS_TO_SEEK", most_seeks)
    since, until = traffic[300][0].time, traffic[80][0].time
    choices = {
        "since": (since, lambda r, *_: r.time >= since),
        "until": (until, lambda r, *_: r.time < until),
        "agent": ("a", lambda r, *_: r.agent == "a"),
        "model": ("n", lambda r, *_: "n" in (r.model, r.upstream_model)),
        "path": ("/x", lambda r, *_: r.path == "/x"),
        "status": (0, lambda r, *_: r.status == 0),
        "outcome": ("ok", lambda r, *_: r.outcome == "ok"),
        "rule": ("mail", lambda r, *_: any(f.rule == "mail" for f in r.findings)),
        "with_findings": (True, lambda r, *_: r.findings),
        "flagged": (True, lambda r, word, result: result == "flag"),
        "search": ("RED", lambda r, word, result: word == "red"),
    }
    rng = random.Random(2)
    mixes = [rng.sample(list(choices), rng.randrange(5)) for _ in range(80)]
    for names in mixes + [["search", name] for name in choices]:
        expected = [item[0].id for item in traffic if all(choices[n][1](*item) for n in names)]
        where = Filter(**{name: choices[name][0] for name in names})
        assert all_ids(reader, where, limit=rng.choice([7, 50])) == expected, where


@pytest.mark.parametrize("minutes", [7, 45, 60, 720, 1440])
@pytest.mark.parametrize("agent", [None, "a"])
def test_totals_agree_with_the_requests(reader, traffic, minutes, agent):
    since, until = START + timedelta(minutes=133), START + timedelta(days=2, minutes=1017)
    step = timedelta(minutes=minutes)
    spans = [(b, b.start, b.start + step) for b in reader.series(since, until, step, agent=agent)]
    assert spans[0][1] <= since < spans[0][2]
    assert spans[-1][1] < until <= spans[-1][2]
    spans.append((reader.total(since, until, agent=agent), since, until))

    for bucket, start, end in spans:
        inside = [
            (r, result)
            for r, _, result in traffic
            if start <= r.time < end and agent in (None, r.agent)
        ]
        held = [r.first_text_held_ms for r, _ in inside if r.first_text_held_ms]
        assert bucket.requests == len(inside)
        assert bucket.outcomes == Counter(r.outcome for r, _ in inside)
        assert bucket.with_findings == sum(bool(r.findings) for r, _ in inside)
        assert bucket.findings == Counter(f.rule for r, _ in inside for f in r.findings * 2)
        assert bucket.flags == 2 * sum(result == "flag" for _, result in inside)
        assert bucket.reviews == 2 * sum(result != "error" for _, result in inside)
        assert bucket.first_text_held_ms == (round(sum(held) / len(held), 3) if held else None)
    assert reader.agents() == ["a", "b"]
    assert reader.rules() == ["card", "email", "mail"]


def test_requests_of_one_instant_are_all_listed(tmp_path, reader):
    requests = [request_record(time=START + timedelta(microseconds=n % 3 * 7)) for n in range(60)]
    write_log(tmp_path, requests[:30])
    write_log(tmp_path, requests[30:])
    assert sorted(all_ids(reader, Filter(), limit=7)) == sorted(r.id for r in requests)


def test_a_review_is_due_until_it_has_a_verdict(tmp_path, reader):
    first, second = (request_record(reviews=("tone", "facts")) for _ in range(2))
    write_log(tmp_path, [verdict_on(second, "error", "facts")])
    write_log(tmp_path, [first, second, verdict_on(first, "pass", "tone")])
    due = [(review.id, review.name, review.time) for review in reader.due_reviews()]
    assert due == [(first.id, "facts", first.time), (second.id, "tone", second.time)]
    assert reader.due_reviews(agent="other") == []
    assert [review.id for review in reader.due_reviews(name="tone")] == [second.id]


@pytest.mark.parametrize(
    ("text", "search", "found"),
    [
        ("明日は東京に行きます", "東京", True),
        ("明日は東京に行きます", "京東", False),
        ("请使用Python编程", "python 编程", True),
        ("서울에서 만나요", "서울", True),
        ("ฉันรักภาษาไทย", "ภาษา", True),
        ("Un café, s'il vous plaît", "CAFE", True),
        ("well done🥳", "done", True),
        ("before\0after", "after", True),
        ("mail [REDACTED:email] now", "[REDACTED:email]", True),
        ("cats and dogs", "cats OR birds", False),
        ("cats not dogs", "cats NOT dogs", True),
        ("cats and dogs", "cat*", False),
        ("cats and dogs", 'text:cats" OR "dogs', False),
        ("cats and dogs", '("cats ^dogs\0 -', True),
    ],
)
def test_search_takes_words_as_text(tmp_path, reader, text, search, found):
    write_log(tmp_path, reply(text))
    assert len(reader.page(Filter(search=search)).entries) == found


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cursor": "next"}, "not a cursor"),
        ({"cursor": "c" + "9" * 30}, "not a cursor"),
        ({"limit": 0}, "a page holds"),
        ({"where": Filter(outcome="fine")}, "not an outcome"),
        ({"where": Filter(status=10**30)}, "not an HTTP status"),
        ({"where": Filter(search="* ()")}, "letter or digit"),
        ({"where": Filter(agent="\udcff")}, "UTF-8"),
    ],
)
def test_a_bad_query_says_what_is_wrong(tmp_path, reader, arguments, message):
    write_log(tmp_path, reply("hello"))
    with pytest.raises(BadQuery, match=message):
        reader.page(**arguments)


def test_times_are_ages_or_dates():
    assert parse_time("2026-03-01") == parse_time("2026-03-01T02:00+02:00") == START
    assert round((datetime.now(UTC) - parse_time("1.5h")) / timedelta(minutes=1)) == 90
    for text in ("", "yesterday", "2h ago", "9" * 30 + "d", "2026-13-01", "0001-01-01T00:00+05:00"):
        with pytest.raises(BadQuery, match="not a time"):
            parse_time(text)
