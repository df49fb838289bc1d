import json
import os
import pty
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

from ibexd.cli.logs import logs
from ibexd.log.records import Finding, LossRecord
from tests.support.logs import reply, request_record, verdict_on, write_segment


def command(state_dir, *arguments):
    return [sys.executable, "-m", "ibexd", "logs", *arguments, "--state-dir", str(state_dir)]


@pytest.fixture
def run(tmp_path):
    def run(*arguments):
        result = CliRunner().invoke(
            logs, [*arguments, "--state-dir", str(tmp_path)], catch_exceptions=False, color=True
        )
        assert result.exit_code == 0, result.output
        return result

    return run


def json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture
def requests(tmp_path):
    """Left unindexed, as a killed daemon would leave them."""
    old = reply("Good morning", time=datetime.now(UTC) - timedelta(hours=3), agent="coding")
    new = reply(
        "For a refund, write to [REDACTED:email].",
        model="house-fast",
        upstream_model="small-1",
        findings=(Finding("email", "content", "redact"),),
        reviews=("tone", "facts"),
    )
    verdict = verdict_on(new[1], score=0.9, reason="Promises money.")
    write_segment(tmp_path, [*old, *new, verdict, LossRecord(datetime.now(UTC), texts=2)])
    return old[1], new[1]


def test_list_filters_and_pages(run, requests):
    old, new = requests
    heading, first, second = run("list").stdout.splitlines()
    assert "OUTCOME" in heading
    assert first.split()[2:] == f"{new.id} support house-fast 200 ok 0 email tone:flag".split()
    assert old.id in second
    for filters in (["--since", "2h"], ["--rule", "email"], ["--flagged"], ["--model", "small-1"]):
        assert [line["id"] for line in json_lines(run("list", "--json", *filters))] == [new.id]

    cursor = run("list", "-n1").stderr.split()[-1]
    assert json_lines(run("list", "-n1", "--json"))[0]["next_cursor"] == cursor
    assert old.id in run("list", "-n1", "--cursor", cursor).stdout
    assert run("list", "--status", "500").stderr == "No requests match.\n"


def test_show_gives_text_findings_and_verdicts(run, requests):
    shown = run("show", requests[1].id).stdout
    assert "house-fast -> small-1" in shown
    assert "email x1 in content: redact" in shown
    assert "tone: flag (0.9) Promises money." in shown
    assert "facts: due" in shown
    assert "write to [REDACTED:email]." in shown
    (detail,) = json_lines(run("show", requests[0].id, "--json"))
    assert detail["texts"] == [{"side": "response", "lane": "content", "text": "Good morning"}]
    assert detail["findings"] == detail["verdicts"] == []


def test_search_shows_where_the_words_are(run, requests):
    _, hit = run("search", "refund", "WRITE").stdout.splitlines()
    assert requests[1].id in hit
    assert "For a refund" in hit


def test_stats_count_everything(run, requests):
    (stats,) = json_lines(run("stats", "--json"))
    assert (stats["requests"], stats["flags"], stats["lost"]) == (2, 1, 2)
    assert stats["findings"] == {"email": 1}
    assert run("stats", "--agent", "coding").stdout.split()[:2] == ["requests", "1"]


def test_tail_prints_the_end(run, requests):
    *ended, loss = run("tail", "-n3").stdout.splitlines()
    assert [line.split()[2] for line in ended] == [requests[1].id] * 2
    assert "2 pieces of text" in loss


def test_tail_follows_into_new_segments(tmp_path, requests):
    arguments = command(tmp_path, "tail", "-n1", "-f", "--json")
    with subprocess.Popen(["timeout", "20", *arguments], stdout=subprocess.PIPE) as tail:
        assert json.loads(tail.stdout.readline())["type"] == "loss"
        later = request_record()
        write_segment(tmp_path, [later])
        assert json.loads(tail.stdout.readline())["id"] == later.id
        tail.terminate()


def test_a_damaged_index_is_rebuilt_on_the_way(tmp_path, run, requests):
    run("list")
    (tmp_path / "log/index.sqlite").write_bytes(b"rubbish" * 1000)
    assert "Good morning" in run("show", requests[0].id).stdout


def test_reindex_shows_progress_on_a_terminal(tmp_path, requests):
    screen, terminal = pty.openpty()
    result = subprocess.run(command(tmp_path, "reindex"), stdout=subprocess.PIPE, stderr=terminal)
    os.close(terminal)
    with open(screen, "rb", buffering=0) as shown:
        assert b"Indexing" in shown.read(4096)
    assert b"0 damaged lines" in result.stdout


@pytest.mark.parametrize("output", [[], ["--json"]])
def test_logged_text_cannot_drive_the_terminal(tmp_path, run, output):
    hostile = "word \x1b]0;title\x07\x9b2J\r\u202e\nstatus 500"
    text, request = reply(hostile, model=hostile, path=hostile)
    text.lane = hostile
    write_segment(tmp_path, [text, request, verdict_on(request, reason=hostile)])
    for arguments in (["list"], ["tail"], ["search", "word"], ["show", request.id]):
        printed = run(*arguments, *output).stdout_bytes.decode()
        printed = printed.replace("\x1b[1m", "").replace("\x1b[0m", "")  # the headings
        assert "title" in printed
        assert printed.replace("\n", "").isprintable()
        assert "\nstatus 500" not in printed
    assert json_lines(run("show", request.id, "--json"))[0]["model"] == hostile


@pytest.mark.parametrize(
    ("folder", "arguments", "message"),
    [
        (".", ["show", "req_nope"], "the log has no request 'req_nope'"),
        (".", ["list", "--since", "lately"], "'lately' is not a time"),
        (".", ["list", "--cursor", "7"], "'7' is not a cursor"),
        ("elsewhere", ["tail"], "there is no log in"),
    ],
)
def test_bad_input_is_one_clear_line(tmp_path, requests, folder, arguments, message):
    result = subprocess.run(command(tmp_path / folder, *arguments), capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith(f"ibexd: {message}")
    assert result.stderr.count("\n") == 1
