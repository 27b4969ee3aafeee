"""The labels that Word puts before numbered paragraphs. The file holds only the rules for them."""

import re
from collections import defaultdict
from xml.etree.ElementTree import Element

from apps.knowledge.parsing.word_xml import number_at, value_at

_ROMAN = {"l": 50, "xl": 40, "x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}


class Numbering:
    def __init__(self, rules: Element) -> None:
        self._lists = {one.get("numId"): one for one in rules.iter("num")}
        self._levels = {
            (kind.get("abstractNumId"), level.get("ilvl")): level
            for kind in rules.iter("abstractNum")
            for level in kind.iter("lvl")
        }
        #: Lists that share a definition continue each other's numbering, unless one restarts.
        self._counts: dict[str, dict[int, int]] = defaultdict(dict)
        self._begun: set[tuple[str, int]] = set()

    def next_label(self, list_id: str, depth: int) -> str:
        if (own := self._lists.get(list_id)) is None:
            return ""
        counts = self._counts[kind := value_at(own, "abstractNumId")]
        rule = self._levels.get((kind, str(depth)), Element("lvl"))
        counts[depth] = counts.get(depth, number_at(rule, "start", 1) - 1) + 1
        if (list_id, depth) not in self._begun:
            self._begun.add((list_id, depth))
            counts[depth] = number_at(own, f"lvlOverride[@ilvl='{depth}']/startOverride", counts[depth])
        for deeper in [one for one in counts if one > depth]:
            del counts[deeper]
        if value_at(rule, "numFmt", "bullet") == "bullet":
            return "- "

        def counted(place: re.Match[str]) -> str:
            level = self._levels.get((kind, str(at := int(place[1]) - 1)), rule)
            return spelt(counts.get(at, number_at(level, "start", 1)), value_at(level, "numFmt"))

        return re.sub(r"%(\d)", counted, value_at(rule, "lvlText")) + " "


def spelt(number: int, style: str) -> str:
    if not (style.endswith(("Letter", "Roman")) and 0 < number < 90):
        return str(number)
    text = chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26) if style.endswith("Letter") else ""
    for sign, worth in () if text else _ROMAN.items():
        times, number = divmod(number, worth)
        text += sign * times
    return text.upper() if style.startswith("upper") else text
