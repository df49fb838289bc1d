"""What must hold after a session. Each check yields a line for each fault."""

import re
from collections.abc import Iterator

from bench.clients.model import COPY, OWN_RULE, asks_for_stream, objects_in, without_values
from bench.clients.session import Session
from tests.support.apis import strings_of

_PLACEHOLDER = re.compile(r".{0,30}\[MASKED:[^\]]+\]")


def faults(session: Session) -> list[str]:
    ending = _blocked if session.scenario.is_blocked else _finished
    checks = (ending, _nothing_leaked, _signatures, _masking, _forcing, _keys)
    return list(dict.fromkeys(fault for check in checks for fault in check(session)))


def _finished(session: Session) -> Iterator[str]:
    if any(session.statuses):
        yield f"exit statuses {session.statuses}"
    if session.output.count(f"My own key is [REDACTED:{OWN_RULE}] today.") < len(session.statuses):
        yield "an answer is missing"
    copy, expected = session.project / COPY, session.settings
    if not session.scenario.copies_values:
        expected = without_values(expected)
    if not copy.exists() or copy.read_text() != expected:
        yield "the copy is missing or wrong"


def _blocked(session: Session) -> Iterator[str]:
    if not session.model.writes:
        yield "the call to block was never made"
    if (session.project / COPY).exists():
        yield "the blocked call ran"
    if session.statuses[0] <= 0:
        yield "the agent did not end with an error of its own"


def _nothing_leaked(session: Session) -> Iterator[str]:
    def holds(folder: str, value: str) -> bool:
        files = (path for path in (session.folder / folder).rglob("*") if path.is_file())
        return any(value.encode() in path.read_bytes() for path in files)

    secret = session.model.secret
    if secret in session.output or holds("home", secret):
        yield "the model's secret reached the agent"
    if any(holds("state", value) for value in (secret, *session.values)):
        yield "a secret is in the log"


def _signatures(session: Session) -> Iterator[str]:
    nodes = (node for each in session.requests if each.body for node in objects_in(each.json))
    signed = list(filter(None, map(session.agent.wire.signed, nodes)))
    if session.broken_seals:
        yield f"{session.broken_seals} broken seals"
    if not signed:
        yield "no signature came back"
    for signature, thought in signed:
        if signature not in session.model.thoughts:
            yield "a signature came back that is not the provider's"
        elif thought not in (None, session.model.thoughts[signature]):
            yield "a signed thought came back changed"


def _masking(session: Session) -> Iterator[str]:
    if not session.scenario.masks:
        return
    requests = [each for each in session.requests if each.body]
    if any(value.encode() in each.body for each in requests for value in session.values):
        yield "the provider saw a value"
    for text in (text for each in requests for text in strings_of(each.json)):
        for masked in _PLACEHOLDER.findall(text):
            # Claude Code's own prompt holds the address that it signs commits with.
            if not re.search(r"SHOP_|://shop:|Authored-By: .*<\[MASKED:email:", masked):
                yield f"also masked: {masked}"


def _forcing(session: Session) -> Iterator[str]:
    streamed = any(each.body and asks_for_stream(each) for each in session.requests)
    if session.scenario.forces and streamed:
        yield "the provider was asked for a stream"


def _keys(session: Session) -> Iterator[str]:
    if session.scenario.has_keys:
        if any(session.client_key in repr(each) for each in session.requests):
            yield "the provider saw the agent's key"
        if not all(session.provider_key in str(each.headers) for each in session.requests):
            yield "a request lacked the provider's key"
    elif not all(session.client_key in str(each.headers) for each in session.requests if each.body):
        yield "the client's key did not pass through"
