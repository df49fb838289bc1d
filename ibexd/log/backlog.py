"""The bounded queue between requests and the disk. Putting never waits: what does not fit is shed.

Text and metadata have separate budgets, and text uses up its own far sooner. Both are paid back
only when a batch is on the disk.
"""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec

from ibexd.log.records import LossRecord, Record, RequestRecord, ReviewRecord, TextRecord

# Enough for the disk to stall for ten seconds or more under a fully loaded worker.
MAX_TEXT_RUNES = 16 << 20
MAX_METADATA_RECORDS = 32_768
_RUNES_PER_PIECE = 1024  # on top of its text, so that tiny pieces run out before metadata too

_encoder = msgspec.json.Encoder()


class Backlog:
    def __init__(self) -> None:
        self._records: list[Record] = []
        self._text_runes = self._metadata_records = 0
        self._taken = (0, 0, 0)  # the runes, metadata and records of the batch being written
        self._cut_short: set[str] = set()  # open requests that have lost text
        self.losses: Counter[str] = Counter()  # by `LossRecord` field; not yet taken

    def __len__(self) -> int:
        return len(self._records) + self._taken[2]

    def is_full(self) -> bool:
        return self._text_runes >= MAX_TEXT_RUNES or self._metadata_records >= MAX_METADATA_RECORDS

    def put(self, record: TextRecord | RequestRecord | ReviewRecord) -> bool:
        if isinstance(record, TextRecord):
            # After one lost piece the rest go too, so that logged text never has a gap.
            if self._text_runes >= MAX_TEXT_RUNES or record.id in self._cut_short:
                self._cut_short.add(record.id)
                return self._shed(record)
            self._text_runes += len(record.text) + _RUNES_PER_PIECE
        else:
            if record.id in self._cut_short and isinstance(record, RequestRecord):
                self._cut_short.remove(record.id)
                record = msgspec.structs.replace(record, text_lost=True)
            if self._metadata_records >= MAX_METADATA_RECORDS:
                return self._shed(record)
            self._metadata_records += 1
        self._records.append(record)
        return True

    def take(self) -> list[Record]:
        """All that waits, and a mark for what was shed. Call `release` when it is written."""
        records, self._records = self._records, []
        if self.losses:
            records.append(LossRecord(datetime.now(UTC), **self.losses))
            self.losses.clear()
        self._taken = (self._text_runes, self._metadata_records, len(records))
        return records

    def release(self) -> None:
        self._text_runes -= self._taken[0]
        self._metadata_records -= self._taken[1]
        self._taken = (0, 0, 0)

    def count_loss(self, record: Record) -> None:
        self.losses[f"{type_name(record)}s"] += 1

    def _shed(self, record: Record) -> bool:
        self.count_loss(record)
        return False


def type_name(record: Record) -> str:
    return str(record.__struct_config__.tag)


def encode_into(lines: bytearray, records: Iterable[Record]) -> list[Record]:
    """Appends a line for each record, and returns those that JSON cannot hold."""
    rejected = []
    for record in records:
        try:
            lines += _encoder.encode(record) + b"\n"
        except (ValueError, TypeError, msgspec.EncodeError):
            rejected.append(record)
    return rejected
