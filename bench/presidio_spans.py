"""Runs in Presidio's own environment: a JSON list of texts in, their spans and the time out."""

import json
import sys
import time

import tldextract
from presidio_analyzer import predefined_recognizers as known

# The email recognizer would fetch the public suffix list. The bundled copy will do.
tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)

RECOGNIZERS = [
    known.CreditCardRecognizer(),
    known.EmailRecognizer(),
    known.IbanRecognizer(),
    known.PhoneRecognizer(),
    known.UsSsnRecognizer(),
]


def spans(text: str) -> list[tuple[str, int, int]]:
    return [
        ("email" if found.entity_type == "EMAIL_ADDRESS" else "other", found.start, found.end)
        for recognizer in RECOGNIZERS
        for found in recognizer.analyze(text, recognizer.supported_entities, None)
    ]


if __name__ == "__main__":
    texts = json.load(sys.stdin)
    started_s = time.process_time()
    found = [spans(text) for text in texts]
    json.dump([found, time.process_time() - started_s], sys.stdout)
