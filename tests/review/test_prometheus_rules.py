import re
import shutil
import subprocess
from pathlib import Path

import pytest

from ibexd.telemetry.metrics import Metrics
from tests.support.logs import request_record, verdict_on

FOLDER = Path(__file__).parents[2] / "config" / "prometheus"


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool (Debian: prometheus)")
@pytest.mark.parametrize("command", ["check rules alerts.yml", "test rules alerts_test.yml"])
def test_promtool_accepts_the_rules(command):
    done = subprocess.run(["promtool", *command.split()], cwd=FOLDER, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_the_rules_name_only_series_that_exist():
    metrics = Metrics()
    request = request_record(first_text_held_ms=1, skipped_stages=("tone",))
    metrics.observe(request)
    metrics.observe_review(verdict_on(request))
    used = set(re.findall(r"ibex_proxy_\w+", (FOLDER / "alerts.yml").read_text()))
    assert used
    assert used <= set(re.findall(r"^\w+", metrics.render().decode(), re.MULTILINE))
