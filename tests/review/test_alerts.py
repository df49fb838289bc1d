import pytest

from ibexd.log.records import Finding
from ibexd.review.alert import Alert, failed_closed
from ibexd.review.ledger import Ledger
from tests.support.logs import request_record


def flag(request_id, agent="support"):
    return Alert("flagged", agent, "tone", "flagged", request_id)


def test_a_topic_sends_once_an_interval_across_workers(tmp_path):
    one, other = Ledger(tmp_path), Ledger(tmp_path)
    one.add([flag("a")], 0)
    assert one.take(0, 300) == flag("a")
    other.add([flag("b"), flag("x", "sales")], 1)
    one.add([flag("c")], 2)
    assert other.take(2, 300) == flag("x", "sales")
    assert other.take(299, 300) is None
    summary = Ledger(tmp_path).take(300, 300)
    assert (summary.request_id, summary.count) == ("c", 2)
    assert one.take(1000, 300) is None


def test_drift_is_told_once_a_day_and_never_late(tmp_path):
    ledger, drift = Ledger(tmp_path), Alert("drift", "support", "flags rose", "rose")
    ledger.add([drift], 0)
    assert ledger.take(0, 300) == drift
    ledger.add([drift], 4000)
    assert ledger.take(90_000, 300) is None
    ledger.add([drift], 90_000)
    assert ledger.take(90_000, 300) == drift


def test_an_undelivered_alert_is_counted_into_the_retry(tmp_path):
    ledger = Ledger(tmp_path)
    ledger.add([flag("a")], 0)
    taken = ledger.take(0, 300)
    ledger.add([flag("b")], 1)
    ledger.give_back(taken, retry_at=30)
    assert ledger.take(29, 300) is None
    assert ledger.take(30, 300).count == 2


@pytest.mark.parametrize("fault", ["missing folder", "damaged file", "no room to write"])
def test_a_broken_ledger_still_sends_and_limits(tmp_path, fault):
    ledger = Ledger(tmp_path / "gone" if fault == "missing folder" else tmp_path)
    ledger.take(0, 300)
    if fault == "damaged file":
        (tmp_path / "alerts.json").write_bytes(b"\xff{")
    elif fault == "no room to write":
        (tmp_path / "alerts.draft").mkdir()
    ledger.add([flag("a")], 0)
    assert ledger.take(0, 300) == flag("a")
    ledger.add([flag("b")], 1)
    assert ledger.take(1, 300) is None


@pytest.mark.parametrize(
    ("outcome", "error", "alerts"),
    [
        ("blocked", "blocked", True),
        ("overflow", "overflow", True),
        ("error", "stage_failed", True),
        ("error", "rule_timeout", True),
        ("error", "upstream_unreadable", True),
        ("error", "upstream_unreachable", False),
        ("error", "event_too_large", True),
        ("error", "", False),
        ("error", "shutdown", False),
        ("refused", "bad_request", False),
        ("client_left", "", False),
        ("ok", "", False),
    ],
)
def test_only_the_guard_fails_closed(outcome, error, alerts):
    assert bool(failed_closed(request_record(outcome=outcome, error=error))) == alerts


def test_a_name_cannot_ping_a_channel():
    record = request_record(outcome="blocked", findings=(Finding("<!here>", "text", "block"),))
    assert "&lt;!here&gt;" in failed_closed(record).message()["text"]
