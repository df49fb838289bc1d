import random

from ibexd.log import segments
from ibexd.log.tail import Tail
from tests.support.logs import reply, request_record, verdict_on, write_segment


def test_reading_backward_gives_every_whole_line(tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "_BACKWARD_STEP_BYTES", 4)
    rng = random.Random(0)
    path = tmp_path / "lines"
    for _ in range(300):
        data = bytes(rng.choices(b"abcd\n", k=rng.randrange(40)))
        path.write_bytes(data)
        with path.open("rb") as file:
            found = list(segments.lines_backward(file, len(data)))[::-1]
        assert [line[:-1] for _, line in found] == data.split(b"\n")[:-1]
        assert all(data.startswith(line, offset) for offset, line in found)


def test_the_last_events_of_several_writers_are_merged(tmp_path):
    replies = [reply("x" * 50_000) for _ in range(6)]
    for share in (replies[0::2], replies[1::2]):
        write_segment(tmp_path, [record for records in share for record in records])
    requests = [request for _, request in replies]
    assert Tail(tmp_path).last(3) == requests[-3:]
    assert Tail(tmp_path).last(100) == requests
    assert Tail(tmp_path).last(0) == []


def test_following_misses_and_repeats_nothing(tmp_path):
    first, second, third = (request_record() for _ in range(3))
    path = write_segment(tmp_path, [first, second])
    whole = path.read_bytes()
    path.write_bytes(whole[:-30])
    tail = Tail(tmp_path)
    assert (tail.last(5), tail.new()) == ([first], [])

    path.write_bytes(whole)
    write_segment(tmp_path, [third, verdict_on(third)])
    assert tail.new() == [second, third, verdict_on(third)]
    path.unlink()
    assert tail.new() == []
