"""The docs' links and benchmark names resolve, and the packages have the size that CONTRIBUTING.md states."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
PARSER = MarkdownIt("commonmark").enable("table")
MAX_MODULES = 10


def parse_page(page):
    return PARSER.parse(page.read_text(encoding="utf-8"))


def list_anchors(page):
    """GitHub's anchor for each heading: lower case, without punctuation, and numbered if repeated."""
    tokens, counts, anchors = parse_page(page), Counter(), []
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(child.content for child in tokens[index + 1].children)
            slug = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            anchors.append(f"{slug}-{counts[slug]}" if counts[slug] else slug)
            counts[slug] += 1
    return anchors


def find_broken_links(page):
    """The relative links and images of `page` whose file or anchor does not exist."""
    inline_tokens = [child for token in parse_page(page) for child in token.children or ()]
    links = [link for token in inline_tokens if (link := token.attrGet("href") or token.attrGet("src"))]
    broken_links = []
    for link in links:
        url = urlsplit(link)
        if url.scheme or url.netloc:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        has_anchor = url.fragment and target.suffix == ".md"
        if not target.exists() or (has_anchor and unquote(url.fragment) not in list_anchors(target)):
            broken_links.append(link)
    return broken_links


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_and_anchors_resolve(page):
    assert find_broken_links(page) == []


def test_link_check_reports_missing_files_and_anchors(tmp_path):
    (tmp_path / "other.md").write_text("# bus14, 6 minutes\n## `sim check`\n## `sim check`\n```\n# comment\n```\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Title\n"
        "[a](#title) [b](other.md#bus14-6-minutes) [c](other.md#sim-check-1) [d](https://example.org) `[e](code.md)`\n"
        "[f](#absent) [g](other.md#bus14) [h](other.md#comment) ![i](absent.png)\n\n"
        "| column |\n|---|\n| [j](absent.md) |\n"
    )
    assert find_broken_links(page) == ["#absent", "other.md#bus14", "other.md#comment", "absent.png", "absent.md"]


def test_documented_benchmarks_exist():
    text = "\n".join(path.read_text(encoding="utf-8") for path in [*PAGES, *ROOT.glob("benchmarks/**/*.py")])
    documented_names = set(re.findall(r"python\s+-m\s+benchmarks\.(\w+)", text))
    module_names = {path.stem for path in ROOT.glob("benchmarks/*.py")}
    package_names = {path.parent.name for path in ROOT.glob("benchmarks/*/__main__.py")}
    assert documented_names
    assert documented_names - module_names - package_names == set()


def test_no_package_has_more_than_ten_modules_at_its_root():
    module_counts = Counter(path.parent for path in ROOT.glob("*/tieline_*/**/*.py") if path.name != "__init__.py")
    assert module_counts
    assert {package: count for package, count in module_counts.items() if count > MAX_MODULES} == {}
