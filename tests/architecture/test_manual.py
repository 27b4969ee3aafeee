"""The manual's links lead somewhere, and the files that it names exist."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
MANUAL = [page for page in DOCS.rglob("*.md") if DOCS / "examples" not in page.parents]


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def links_of(page):
    """Each as a file and an anchor. Links to other sites are left out."""
    links = re.findall(r"\]\(([^)#:\s]*)#?([^):\s]*)\)", re.sub(r"`[^`\n]*`", "", prose_of(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    links = [(page, *link) for page in (*MANUAL, *ROOT.glob("*.md")) for link in links_of(page)]

    assert len(links) > 200
    assert [
        f"{page.name}: {target.name}#{anchor}"
        for page, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ] == []


def test_the_index_lists_every_page():
    index = DOCS / "README.md"

    assert {*MANUAL} - {target for target, _ in links_of(index)} == {index}


def test_the_source_files_that_the_pages_for_contributors_name_exist():
    pages = [DOCS / "glossary.md", DOCS / "design/architecture.md", *DOCS.glob("guides/extend/*.md")]
    paths = {
        path for page in pages for path in re.findall(r"`([\w.]+/(?:[\w/]*\.py|[\w/]*/)?)`", prose_of(page))
    }

    assert len(paths) > 50
    assert {
        path for path in paths if not ((ROOT / path).exists() or (ROOT / "apps" / path).exists())
    } == set()
