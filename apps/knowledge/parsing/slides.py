"""Numbers the slides of a presentation.

anydoc does not say where a slide begins, so each is given a first paragraph that marks it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from apps.knowledge.parsing.blocks import Block, Findings

#: These begin with a character that Unicode reserves for a program's own use.
SHOWN, HIDDEN = "\ufdd0shown", "\ufdd0hidden"


def numbered(blocks: Iterable[Block], findings: Findings) -> Iterator[Block]:
    """Yields the blocks of the slides that are shown, each with its slide's number as its page."""
    slides: list[tuple[str, list[Block]]] = []
    for block in blocks:
        if block.text in (SHOWN, HIDDEN):
            slides.append((block.text, []))
        elif slides and block.text.strip():
            slides[-1][1].append(replace(block, page=len(slides)))
    findings.pages = len(slides)
    for number, (mark, own) in enumerate(slides, 1):
        if mark == HIDDEN:
            findings.warnings.append(f"The hidden slide {number} is left out.")
        elif own:
            # The title may lie above the other shapes, and so come last. Without one, a slide would
            # pass for more of the one before it.
            title = next((one for one in own if one.level is not None), Block(f"Slide {number}", number))
            yield replace(title, level=1)
            yield from (replace(one, level=None) for one in own if one is not title)
