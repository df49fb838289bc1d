"""The examples in the docs run, and their links lead somewhere."""

import doctest
import re
from pathlib import Path

import pytest

from tests.support import apis
from tests.support.sdks import SDKS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S
    )


def test_the_library_page():
    results = doctest.testfile(str(ROOT / "docs/library.md"), module_relative=False)
    assert results.attempted > 5
    assert results.failed == 0


@pytest.fixture
def plugin_tables(tmp_path, monkeypatch):
    (tmp_path / "house_stages.py").write_text("\n".join(blocks("plugins.md", "python")))
    monkeypatch.syspath_prepend(tmp_path)
    return blocks("plugins.md", "toml")


def test_the_stream_stage(plugin_tables, upstream, start):
    upstream.streams(apis.chat_stream(list("a < b <<note>> ann@example.com <<open")))
    text = "".join(SDKS["chat"].deltas(start(plugin_tables[0]).url))
    assert text == "a < b [REDACTED:notes] [REDACTED:email] [REDACTED:notes]"


@pytest.mark.parametrize("sdk", SDKS.values(), ids=SDKS)
def test_the_document_stage(sdk, plugin_tables, upstream, start):
    url = start(plugin_tables[1]).url
    upstream.answers(sdk.reply("Hello."))
    assert "".join(sdk.deltas(url)) == "Hello.\n\nWritten by a model."
    upstream.answers(sdk.reply("I guarantee it."))
    with pytest.raises(Exception, match="blocked by the rule 'guarantee'"):
        sdk.text(url)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
