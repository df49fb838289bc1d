"""A short storm, and that its checks notice what they are there for."""

import random
from itertools import count

import pytest

from bench.storm.checks import check_state, check_stderr, check_trip
from bench.storm.planted import Keys
from bench.storm.run import storm
from bench.storm.trip import CLIENTS, UPSTREAMS, Answer, Trip
from tests.support.apis import chat_stream

KEYS = Keys(random.Random(0))


def test_the_daemon_weathers_a_storm(tmp_path):
    report = storm(tmp_path, seconds=4, seed=1)
    # Memory takes a longer warm-up than this to level off.
    assert [each for each in report.violations if not each.startswith("memory")] == []
    assert report.reloads
    assert report.killed
    assert report.clients.keys() == CLIENTS.keys()
    assert report.upstreams.keys() >= UPSTREAMS.keys()


def trip_whose_upstream(manner):
    wanted = ("chat", True, "plain", "waits", manner)
    trips = (Trip(0, number, KEYS) for number in count())
    return next(t for t in trips if (t.api, t.streams, t.agent, t.client, t.upstream) == wanted)


@pytest.mark.parametrize(
    ("upstream", "deltas", "is_complete", "fault"),
    [
        ("answers", lambda trip: [trip.expected_text], True, None),
        ("answers", lambda trip: [trip.expected_text], False, "a well-behaved request failed"),
        ("answers", lambda trip: [trip.expected_text[1:]], True, "a complete reply had the wrong"),
        ("resets", lambda trip: list(trip.key.value[9:17]), False, "a planted value reached"),
        ("resets", lambda trip: ["<tr", f"ip{trip.number + 1}>"], False, "it got another client"),
        ("resets", lambda trip: ["a"], False, "a broken reply looked complete"),
    ],
)
def test_a_wrong_reply_is_noticed(upstream, deltas, is_complete, fault):
    trip = trip_whose_upstream(upstream)
    trip.answer = Answer(200, {}, b"".join(chat_stream(deltas(trip))), is_complete)
    faults = list(check_trip(trip, KEYS))
    assert faults[0].startswith(fault) if fault else not faults


def test_what_is_left_behind_is_noticed(tmp_path):
    part = KEYS.all[0].value[-8:]
    (tmp_path / "index").write_text(f"<trip1> {part.lower()}")
    assert list(check_state(tmp_path, KEYS)) == ["a planted value reached the disk, in index"]
    lines = [f"ibexd: serving on {part}", "ibexd: worker 7 was killed by signal 9", "Traceback"]
    assert list(check_stderr(lines, KEYS, killed=[7])) == [
        "a planted value reached stderr",
        "an unexpected diagnostic: Traceback",
    ]
