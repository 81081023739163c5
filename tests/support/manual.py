"""Reads the manual's Markdown as GitHub shows it."""

import re
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
_SOURCES = ("activities", "benchmarks", "deploy", "drover", "examples", "starters", "tools", "workers", "workflows")


def blocks(page):
    """Return the language and the text of each fenced block."""
    return _FENCED.findall(page.read_text())


def prose(page):
    return _FENCED.sub("", page.read_text())


def section(page, heading):
    return page.read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def code_in(page):
    """Return each code span in the page's prose, and each command in its blocks."""
    spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]
    scripts = [line for language, text in blocks(page) if language in ("sh", "") for line in text.splitlines()]
    typed = [line for _, text in blocks(page) for line in re.findall(r"^\$ (.*)", text, re.M)]
    return spans + scripts + typed


def links(page):
    """Return the page's links within the repository."""
    return re.findall(r"\]\((?!https?:)([^)]*)\)", prose(page))


def broken_links(folder, links, itself=None):
    def leads_somewhere(link):
        path, _, anchor = link.partition("#")
        target = folder / path if path else itself
        return target.exists() and (not anchor or (target.suffix == ".md" and anchor in _anchors(target.resolve())))

    return [link for link in links if not leads_somewhere(link)]


def sources():
    """Return the text of each file that is not part of the manual or the tests."""
    files = [path for folder in _SOURCES for path in (ROOT / folder).rglob("*") if path.suffix != ".pyc"]
    files += [ROOT / name for name in ("Dockerfile", "Makefile", "docker-compose.yml", "pyproject.toml")]
    return [path.read_text(errors="replace") for path in files if path.is_file()]


@cache
def _anchors(page):
    """Return the page's anchors. A repeated heading gets a number."""
    slugs = [
        re.sub(r"[^-\w ]", "", heading.lower()).replace(" ", "-")
        for heading in re.findall(r"^#+ (.*)", prose(page), re.M)
    ]
    return {f"{slug}-{slugs[:index].count(slug)}".removesuffix("-0") for index, slug in enumerate(slugs)}
