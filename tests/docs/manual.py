"""The manual's pages, and the blocks and commands on them."""

import re
from dataclasses import dataclass

import pytest

from support.cli import ROOT

PATTERNS = ("README.md", "CONTRIBUTING.md", "docs/*.md", "examples/*/README.md")
PAGES = [page for pattern in PATTERNS for page in sorted(ROOT.glob(pattern))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@dataclass(frozen=True)
class Command:
    text: str
    exits: int = 0
    prints: str = ""


def fences(page):
    """Each block's language and text, in order."""
    return FENCE.findall(page.read_text())


def blocks(page, language):
    return [text for kind, text in fences(page) if kind == language]


def prose(page):
    return FENCE.sub("", page.read_text())


def spans(page):
    """The inline code of its text and tables."""
    return re.findall(r"`([^`]+)`", prose(page))


def commands(block):
    for line in filter(None, block.replace("\\\n", "").splitlines()):
        text, _, comment = line.partition(" # ")
        exits, prints = re.match(r"exits (\d+)", comment), re.match(r"prints (.+)", comment)
        yield Command(text.strip(), int(exits[1]) if exits else 0, prints[1] if prints else "")
