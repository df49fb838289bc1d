"""Reviews and alerts from end to end: a real log, real sockets and real file locks."""

import random
import subprocess
import sys
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import pytest
import trio

from ibexd.config.load import load_config
from ibexd.log.query import LogReader
from ibexd.log.records import Finding
from ibexd.log.service import RequestLog
from ibexd.review import alerts, duty
from ibexd.review.service import Oversight
from ibexd.telemetry.metrics import Metrics
from tests.support.credentials import example
from tests.support.logs import reply, request_record, verdict_on, write_log, write_segment
from tests.support.receiver import Answer, closed_url

PASS = Answer({"flag": False})


class Site:
    """A configuration and a state folder, which any number of workers may share."""

    def __init__(self, folder):
        self.folder, self.state, self.metrics = folder, folder / "state", Metrics()
        (folder / "agents").mkdir()
        self.state.mkdir()
        self.configure()

    def configure(self, *tables, alerts=""):
        upstream = '[upstream]\nurl = "http://127.0.0.1:1"\n'
        (self.folder / "agents/support.toml").write_text(upstream + "".join(tables))
        (self.folder / "ibexd.toml").write_text(f"[alerts]\n{alerts}")
        self.config = load_config(self.folder)

    @asynccontextmanager
    async def worker(self):
        log = RequestLog(self.state, self.config.settings.log)
        oversight = Oversight(self.state, lambda: self.config, log, self.metrics)
        async with trio.open_nursery() as outer:
            await outer.start(log.run)
            async with trio.open_nursery() as inner:
                await inner.start(oversight.run)
                yield oversight
                inner.cancel_scope.cancel()
            await log.aclose()

    def replies(self, count=1, text="Hello.", reviews=("tone",), **fields):
        pairs = [reply(text, reviews=reviews, **fields) for _ in range(count)]
        write_segment(self.state, [record for pair in pairs for record in pair])
        return [request for _, request in pairs]

    def verdicts(self):
        with LogReader(self.state) as reader:
            return [each for entry in reader.page(limit=1000).entries for each in entry.verdicts]

    async def wait_for_verdicts(self, count):
        await until(lambda: len(self.verdicts()) >= count)
        return self.verdicts()


def review(url, name="tone", more=""):
    return f'[[review]]\nname = "{name}"\nurl = "{url}"\nbackoff_seconds = 0.01\n{more}\n'


async def until(condition):
    for _ in range(1000):
        if condition():
            return
        await trio.sleep(0.02)
    pytest.fail("it never happened")


@pytest.fixture
def site(tmp_path, monkeypatch):
    for name in ("ROUND_SECONDS", "LOCK_SECONDS", "DRIFT_SECONDS"):
        monkeypatch.setattr(duty, name, 0.05)
    monkeypatch.setattr(alerts, "PACE_SECONDS", 0.02)
    return Site(tmp_path)


async def test_a_flag_is_logged_counted_and_alerted_without_content(site, judge, webhook):
    judge.answer = Answer({"flag": True, "score": 0.9, "reason": "promises money"})
    site.configure(review(judge.url), alerts=f'url = "{webhook.url}"')
    async with site.worker():
        (request,) = site.replies(text="A refund is yours.")
        (verdict,) = await site.wait_for_verdicts(1)
        await until(lambda: webhook.calls)
    assert judge.calls[0].json["text"] == "A refund is yours."
    assert (verdict.result, verdict.score, verdict.reason) == ("flag", 0.9, "promises money")
    assert b'reviews_total{agent="support",name="tone",result="flag"} 1' in site.metrics.render()
    (call,) = webhook.calls
    assert request.id in call.json["text"]
    assert b"refund" not in call.body
    assert b"money" not in call.body


@pytest.mark.parametrize("action", ["flag", "block"])
async def test_a_reason_is_masked_and_then_cut(site, judge, action):
    secret = example("github-token", random.Random(1))
    (site.folder / "key").write_text("judge-key")
    judge.answer = Answer({"flag": True, "reason": f"judge-key {'x ' * 235}{secret} {'y' * 99}"})
    site.configure(
        f'[guard]\naction = "{action}"\n', review(judge.url, more='api_key_file = "key"')
    )
    site.replies()
    async with site.worker():
        (verdict,) = await site.wait_for_verdicts(1)
    assert verdict.reason == f"[REDACTED:review-key] {'x ' * 235}[REDACT…"


async def test_what_cannot_be_judged_is_never_a_pass(site, judge):
    judge.answer = lambda call: PASS if call.json["text"] != "Odd." else Answer(b"lgtm")
    site.configure(review(judge.url), review(closed_url(), "dead"))
    causes = {
        site.replies(text="Odd.")[0].id: "unreadable verdict",
        site.replies(reviews=("dead",))[0].id: "cannot connect",
        site.replies(text_capped=True)[0].id: "only part of the reply",
        site.replies(time=datetime.now(UTC) - timedelta(days=2))[0].id: "max_age_seconds",
    }
    async with site.worker():
        for verdict in await site.wait_for_verdicts(4):
            assert verdict.result == "error"
            assert causes[verdict.id] in verdict.reason


async def test_a_stuck_judge_is_bounded_and_holds_up_no_other(site, judge, webhook, monkeypatch):
    monkeypatch.setattr(duty, "BATCH", 10)
    judge.answer = webhook.answer = PASS
    judge.gate.clear()
    site.configure(review(judge.url, more="concurrency = 3"), review(webhook.url, "other"))
    site.replies(30)
    site.replies(reviews=("other",))
    async with site.worker():
        assert [each.name for each in await site.wait_for_verdicts(1)] == ["other"]
        assert len(judge.calls) == 3
        judge.gate.set()
        await site.wait_for_verdicts(31)
    assert len(judge.calls) == 30


async def test_due_reviews_survive_a_restart_and_done_ones_stay_done(site, judge):
    judge.answer = PASS
    site.configure(review(judge.url))
    site.replies()
    async with site.worker():
        await site.wait_for_verdicts(1)
        judge.gate.clear()
        (cut_short,) = site.replies()
        await until(lambda: len(judge.calls) == 2)
    judge.gate.set()
    for path in site.state.glob("log/index.sqlite*"):
        path.unlink()
    async with site.worker():
        assert [each.result for each in await site.wait_for_verdicts(2)] == ["pass", "pass"]
    assert [call.json["id"] for call in judge.calls[1:]] == [cut_short.id] * 2


async def test_workers_do_each_review_once(site, judge):
    judge.answer = PASS
    site.configure(review(judge.url))
    async with site.worker(), site.worker(), site.worker():
        site.replies(20)
        await site.wait_for_verdicts(20)
    assert len(judge.calls) == len(site.verdicts()) == 20


async def test_the_work_of_a_killed_worker_is_taken_over(site, judge):
    judge.answer = PASS
    site.configure(review(judge.url))
    site.replies()
    hold = "import fcntl; f = open('review.lock', 'a'); fcntl.flock(f, 2); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": site.state}
    holder = await trio.lowlevel.open_process([sys.executable, "-uc", hold], **pipes)
    async with holder.stdio:
        await holder.stdout.receive_some()
        async with site.worker():
            await trio.sleep(0.3)
            assert not judge.calls
            holder.kill()
            await holder.wait()
            assert len(await site.wait_for_verdicts(1)) == 1


async def test_a_fault_in_a_round_is_reported_once_and_outlived(site, judge, monkeypatch, caplog):
    judge.answer = PASS
    site.configure(review(judge.url))
    site.replies()
    async with site.worker():
        with monkeypatch.context() as patch:
            patch.setattr(LogReader, "due_reviews", lambda *_, **__: {}["hush"])
            await until(lambda: caplog.messages)
            await trio.sleep(0.2)
        await site.wait_for_verdicts(1)
    assert caplog.messages == ["reviews: internal error: KeyError; will keep trying"]


async def test_a_reload_starts_reviews_and_changes_their_judge(site, judge, webhook):
    judge.answer = webhook.answer = PASS
    async with site.worker() as oversight:
        await trio.sleep(0.1)
        assert not (site.state / "review.lock").exists()
        for count, server in enumerate([judge, webhook], 1):
            site.configure(review(server.url))
            oversight.notice(*site.replies())
            await site.wait_for_verdicts(count)
    assert len(judge.calls) == len(webhook.calls) == 1


async def test_replies_are_sampled_for_each_review(site):
    shares = {"none": 0, "some": 0.25, "all": 1}
    site.configure(*(review("http://127.0.0.1:1", n, f"sample = {s}") for n, s in shares.items()))
    random.seed(1)
    async with site.worker() as oversight:
        picks = [oversight.sample(site.config.agents["support"]) for _ in range(4000)]
    for name, share in shares.items():
        assert sum(name in pick for pick in picks) == pytest.approx(4000 * share, rel=0.1)


async def test_a_flood_of_blocks_is_summed_up(site, webhook):
    site.configure(alerts=f'url = "{webhook.url}"\ninterval_seconds = 0.5')
    async with site.worker() as one, site.worker() as other:
        one.notice(request_record(outcome="blocked", error="blocked"))
        await until(lambda: webhook.calls)
        for oversight in [one, other] * 500:
            oversight.notice(request_record(outcome="blocked", error="blocked"))
        await until(lambda: sum(call.json["ibexd"]["count"] for call in webhook.calls) == 1001)
    assert len(webhook.calls) <= 3


async def test_an_alert_outlives_a_dead_webhook_and_a_restart(site, webhook, caplog):
    webhook.answer = Answer(status=500)
    site.configure(alerts=f'url = "{webhook.url}/hush"\ninterval_seconds = 0.3')
    request = request_record(outcome="overflow", error="overflow")
    async with site.worker() as oversight:
        oversight.notice(request)
        await until(lambda: "the webhook failed (HTTP 500)" in caplog.text)
    webhook.answer, webhook.calls = Answer(), []
    async with site.worker():
        await until(lambda: webhook.calls)
    assert webhook.calls[0].json["ibexd"]["request_id"] == request.id
    assert "hush" not in caplog.text


async def test_drift_in_the_log_alerts_once(site, webhook):
    now, records = datetime.now(UTC), []
    for hours_ago in range(12):
        for number in range(300):
            hit = number < (75 if hours_ago == 0 else 15)
            request = request_record(
                time=now - timedelta(hours=hours_ago),
                findings=(Finding("email", "content", "redact"),) * hit,
            )
            records += [request, verdict_on(request, "flag" if hit else "pass")]
    write_log(site.state, records)
    site.configure(alerts=f'url = "{webhook.url}"')
    for _ in range(2):
        async with site.worker(), site.worker():
            await until(lambda: len(webhook.calls) >= 2)
            await trio.sleep(0.4)
    assert sorted(call.json["text"] for call in webhook.calls) == [
        f"ibexd, agent 'support': the rate of {rate} rose to 25.0% (75 of 300) in the last 1 h,"
        " from a baseline of 5.0%."
        for rate in ("findings", "flags")
    ]


def test_nothing_heavy_is_imported_until_it_is_needed():
    code = (
        "import sys, ibexd.review.service, ibexd.telemetry.traces;"
        "print({'httpx', 'opentelemetry'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
