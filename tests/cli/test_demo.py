import re
import signal
import subprocess
from itertools import takewhile
from pathlib import Path

import httpx
import pytest

from ibexd.demo import model
from tests.support.daemon import IBEXD
from tests.support.upstream import eventually


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGHUP])
def test_the_demo_shows_a_redaction_and_stays_for_the_dashboard(stop):
    with subprocess.Popen([*IBEXD, "demo", "--stay"], stdout=subprocess.PIPE, text=True) as demo:
        try:
            shown = "".join(takewhile(lambda line: "Ctrl-C" not in line, demo.stdout))
            link = re.search(r"http://\S+token\S+", shown)[0]
            with httpx.Client(follow_redirects=True, trust_env=False) as browser:
                overview = browser.get(link)
                assert "The last 15 minutes" in overview.text
                requests = overview.url.join("/requests")
                eventually(lambda: "coder" in browser.get(requests).text, 20)
        finally:
            demo.send_signal(stop)
        assert demo.wait(30) == 0

    sent, got = re.search(r"Sent: (.*)\n  Got: +(.*)", shown).groups()
    assert "AKIA" in sent
    assert re.findall(r"\[REDACTED:(.*?)\]", got) == ["aws-access-key", "email", "card"]
    assert "OPENAI_BASE_URL" in shown
    assert not Path(re.search(r"--state-dir (\S+)", shown)[1]).exists()


def test_the_demo_ends_quietly_when_its_reader_leaves():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*IBEXD, "demo"], **pipes) as demo:
        demo.stdout.close()
        assert demo.stderr.read() == b""


@pytest.mark.parametrize("name", model.REPLIES)
async def test_the_demos_reviewer_flags_only_the_promise(name):
    review = {"review": "promises", "text": model.REPLIES[name]}
    async with httpx.AsyncClient(transport=httpx.ASGITransport(model.app)) as client:
        answer = await client.post("http://127.0.0.1/review", json=review)
    assert answer.json()["flag"] == (name == "refund")
