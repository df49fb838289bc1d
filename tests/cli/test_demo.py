import re
import signal
import subprocess
from itertools import takewhile
from pathlib import Path

import httpx

from tests.support.daemon import IBEXD
from tests.support.upstream import eventually


def test_the_demo_shows_a_redaction_and_stays_for_the_dashboard():
    with subprocess.Popen([*IBEXD, "demo", "--stay"], stdout=subprocess.PIPE, text=True) as demo:
        try:
            shown = "".join(takewhile(lambda line: "Ctrl-C" not in line, demo.stdout))
            link = re.search(r"http://\S+token\S+", shown)[0]
            with httpx.Client(follow_redirects=True, trust_env=False) as browser:
                requests = browser.get(link).url.join("/requests")
                eventually(lambda: "coder" in browser.get(requests).text, 20)
        finally:
            demo.send_signal(signal.SIGINT)
        assert demo.wait(30) == 0

    sent, got = re.search(r"Sent: (.*)\n  Got: +(.*)", shown).groups()
    assert "AKIA" in sent
    assert re.findall(r"\[REDACTED:(.*?)\]", got) == ["aws-access-key", "email", "card"]
    assert "OPENAI_BASE_URL" in shown
    assert not Path(re.search(r"--state-dir (\S+)", shown)[1]).exists()
