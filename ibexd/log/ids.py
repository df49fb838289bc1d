"""Request ids."""

import random
import time

# Consonants alone: no run of digits to pass for a card or a phone number, and no words.
_HEX_TO_LETTERS = bytes.maketrans(b"0123456789abcdef", b"bcdfghjklmnpqrst")


def new_request_id() -> str:
    """An id that sorts by the millisecond in which it was made. It is not a secret."""
    return request_id_at(time.time_ns() // 1_000_000)


def request_id_at(epoch_ms: int) -> str:
    digits = b"%011x%012x" % (epoch_ms, random.getrandbits(48))
    return "req_" + digits.translate(_HEX_TO_LETTERS).decode()
