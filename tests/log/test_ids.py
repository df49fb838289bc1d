import re

from ibexd.log.ids import new_request_id, request_id_at


def test_ids_are_distinct_and_hold_no_digits():
    ids = {new_request_id() for _ in range(10_000)}
    assert len(ids) == 10_000
    assert all(re.fullmatch("req_[a-z]{23}", id) for id in ids)


def test_ids_sort_by_time():
    ids = [request_id_at(epoch_ms) for epoch_ms in range(0, 4 * 10**12, 10**9 + 7)]
    assert ids == sorted(ids)
