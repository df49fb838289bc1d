"""The dashboard in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from ibexd.log.records import Finding
from tests.support.logs import reply, verdict_on, write_log

CHROMIUM = shutil.which("chromium")
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
MARKUP = "</textarea></title>\"'><img id=planted src=x onerror=alert(1)><script>alert(1)</script>"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def visitor(browser, admin):
    """A browser that has not signed in. Any script error or breach of the policy fails the test."""
    faults = []
    with browser.new_context(base_url=admin.url) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line))
        page.on("request", lambda sent: sent.url.startswith(admin.url) or faults.append(sent))
        yield page
    assert not faults


@pytest.fixture
def page(admin, visitor):
    visitor.goto(admin.link)
    return visitor


def pages_showing(admin, text):
    """Logs a request with `text` wherever a client, model or judge could put it."""
    piece, request = reply(
        text, model=text, path=text, error=text, findings=(Finding("email", text, "redact"),)
    )
    write_log(admin.state_dir, [piece, request, verdict_on(request, reason=text)])
    return ["/", "/requests", "/flagged", f"/requests/{request.id}"]


def test_the_link_signs_in_and_leaves_no_token_in_the_address(admin, page):
    assert page.url == f"{admin.url}/"
    expect(page.get_by_role("heading", level=1)).to_have_text("Overview")
    page.get_by_role("button", name="Sign out").click()
    page.wait_for_url("/sign-in")
    assert page.goto("/").status == 401


def test_the_form_signs_in_and_returns_to_the_page_that_was_asked_for(admin, visitor):
    visitor.goto("/requests?agent=support")
    visitor.get_by_label("admin token").fill("wrong")
    visitor.keyboard.press("Enter")
    expect(visitor.get_by_role("alert")).to_contain_text("not this daemon's admin token")
    visitor.get_by_label("admin token").fill(admin.token)
    visitor.keyboard.press("Enter")
    expect(visitor).to_have_url(f"{admin.url}/requests?agent=support")


def test_filter_and_open_a_request_by_keyboard(admin, page):
    wanted = reply("Send the invoice to [REDACTED:email].", agent="strict")
    write_log(admin.state_dir, [*wanted, *reply("an invoice"), *reply("hello", agent="strict")])
    page.goto("/requests")
    expect(page.locator("tbody tr")).to_have_count(3)
    page.keyboard.press("/")
    page.keyboard.type("invoice")
    page.keyboard.press("Tab")
    page.keyboard.type("st")  # picks the agent by its first letters
    page.keyboard.press("Control+Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.locator("tbody a").press("Enter")
    expect(page.get_by_role("heading", level=1)).to_contain_text(wanted[0].id)
    expect(page.locator(".transcript mark")).to_have_text("[REDACTED:email]")


def test_new_requests_appear_without_moving_the_focus(admin, page):
    write_log(admin.state_dir, reply("first"))
    page.goto("/requests")
    page.locator("tbody a").focus()
    write_log(admin.state_dir, reply("second"))
    expect(page.locator("tbody tr")).to_have_count(2)
    expect(page.locator("tbody a").last).to_be_focused()


def test_live_updates_can_be_paused(admin, page):
    page.clock.install()
    page.goto("/requests")
    page.get_by_role("button", name="Live").click()
    page.evaluate("() => { window.fetch = async () => { throw window.fetched = true; }; }")
    page.clock.run_for(60_000)
    assert not page.evaluate("() => window.fetched")
    page.get_by_role("button", name="Paused").click()
    page.clock.run_for(60_000)
    expect(page.get_by_role("button", name="Offline")).to_be_visible()


def test_the_rule_tester_shows_each_action(page):
    text = "\n🐐 TICKET-1234 is on db1-prod,\nfor Project Nightjar."
    page.get_by_role("link", name="Rule tester", exact=True).click()
    page.get_by_label("The text of a reply").fill(text)
    page.get_by_label("Agent").select_option("support")
    page.get_by_role("button", name="Test").click()
    expect(page.locator("#matches mark")).to_have_text(["TICKET-1234", "db1-prod"])
    expect(page.locator("tbody tr").first).to_contain_text("An internal ticket")
    expect(page.locator("#sent")).to_contain_text("🐐 [REDACTED:ticket] is on db1-prod,")
    expect(page.get_by_label("The text of a reply")).to_have_value(text)

    page.get_by_label("Agent").select_option("strict")
    page.get_by_role("button", name="Test").click()
    expect(page.locator("#matches mark.block")).to_have_text("Project Nightjar")
    expect(page.locator("#sent")).to_contain_text("blocks this reply")


def test_markup_is_shown_as_text(admin, page):
    paths = pages_showing(admin, MARKUP)
    for path in [*paths, f"/requests?agent={MARKUP}&since={MARKUP}", f"/?range={MARKUP}"]:
        page.goto(path)
        expect(page.locator("#planted, body script")).to_have_count(0)
    page.goto(paths[-1])
    expect(page.locator(".transcript")).to_have_text(MARKUP)

    page.goto("/tester?agent=support")
    page.get_by_label("The text of a reply").fill(f"{MARKUP} TICKET-1234")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#matches")).to_have_text(f"{MARKUP} TICKET-1234")
    expect(page.locator("#planted, body script")).to_have_count(0)


@pytest.mark.parametrize("width", [320, 1000])
def test_no_page_scrolls_sideways(admin, page, width):
    page.set_viewport_size({"width": width, "height": 700})
    for path in [*pages_showing(admin, "W" * 300), "/tester", "/sign-in"]:
        page.goto(path)
        assert page.evaluate("() => document.documentElement.scrollWidth") <= width, path
