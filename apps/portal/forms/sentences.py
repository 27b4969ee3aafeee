"""The part of a rule's form in which its condition is put together from sentences with pickers."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from django.utils.functional import cached_property

from apps.core.data.text import storable
from apps.policy import arguments, sentences
from apps.policy.models import Rule
from apps.policy.sentences import COMPARE, COMPARISONS, FORMS, Sentence, Unfinished
from apps.policy.trials import RecentCalls
from apps.tenancy.actors import Actor
from apps.tenancy.models import Group
from apps.tools.models import ClientTool, Tool

_LABELS = {
    "argument": "Argument",
    "its_argument": "The earlier call's argument",
    "comparison": "Comparison",
    "tool": "Earlier tool",
    "sources": "Sources",
    "group": "Group",
    "number": "Number",
    "count": "Times",
    "value": "Value",
    "values": "Values, with commas",
    "text": "Text",
}


@dataclass(frozen=True)
class Blank:
    name: str
    label: str
    value: str
    #: Empty for one that is typed in.
    choices: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Row:
    number: int
    sentence: Sentence
    #: Texts and blanks, in their order.
    pieces: list[str | Blank]

    @property
    def if_given(self) -> bool:
        return bool(self.sentence.blanks.get("if_given"))


@dataclass
class Builder:
    actor: Actor
    #: A rule that is not saved, with the tools and the models that the form has.
    covered: Rule
    sentences: list[Sentence] = field(default_factory=list)
    join: str = "all"
    #: The condition is not one that sentences can make.
    is_by_hand: bool = False
    source: str = ""
    #: Why the sentences make no condition yet.
    problem: str = ""

    menu = tuple((kind, form.title) for kind, form in FORMS.items())

    @classmethod
    def from_source(cls, actor: Actor, covered: Rule, source: str) -> Self:
        builder = cls(actor, covered, source=source)
        found = sentences.sentences_in(source[:4000], builder.type_of)
        builder.is_by_hand, (builder.sentences, builder.join) = found is None, found or ([], "all")
        return builder

    @classmethod
    def from_pickers(cls, actor: Actor, covered: Rule, posted: Any) -> Self:
        builder = cls(actor, covered, join="any" if posted.get("join") == "any" else "all")
        for number in range(sentences.MAX_SENTENCES):
            if (kind := posted.get(f"sentence-{number}")) in FORMS:
                names = (*_LABELS, "if_given")
                blanks = {
                    name: storable(posted.get(f"sentence-{number}-{name}", ""))[:2000] for name in names
                }
                builder.sentences.append(Sentence(kind, {**blanks, "sources": blanks["sources"] or _USUAL}))
        try:
            builder.source = sentences.condition_of(builder.sentences, builder.join, builder.type_of)
        except Unfinished as error:
            builder.problem = str(error)
        return builder

    @cached_property
    def recent(self) -> RecentCalls:
        return RecentCalls(self.actor)

    def type_of(self, argument: str) -> str:
        return self._arguments.get(argument, "")

    @property
    def rows(self) -> list[Row]:
        return [Row(number, one, list(self._pieces_of(one))) for number, one in enumerate(self.sentences)]

    @property
    def has_room(self) -> bool:
        return len(self.sentences) < sentences.MAX_SENTENCES

    @cached_property
    def _signatures(self) -> list[arguments.Signature]:
        return [one for source in arguments.sources for one in source()]

    @cached_property
    def _arguments(self) -> dict[str, str]:
        return self.recent.arguments_of(self.covered, self._signatures)

    def _pieces_of(self, sentence: Sentence) -> Iterator[str | Blank]:
        wording = sentence.form.wording if sentence.form.blanks else sentence.form.title
        for place, piece in enumerate(re.split(r"{(\w+)}", wording)):
            if place % 2:
                value, choices = sentence.blanks.get(piece, ""), self._choices_for(piece, sentence)
                if choices and value and value not in dict(choices):
                    choices = [*choices, (value, value)]
                yield Blank(piece, _LABELS[piece], value, choices)
            elif piece.strip():
                yield piece.strip()

    def _choices_for(self, blank: str, sentence: Sentence) -> list[tuple[str, str]]:
        """An argument is typed in if none is known."""
        match blank:
            case "comparison" if sentence.kind == COMPARE:
                return [(name, form.title) for name, form in COMPARISONS.items()]
            case "sources":
                return list(sentences.SOURCES.items())
            case "argument":
                names = list(self._arguments)
            case "its_argument" if tool := sentence.blanks.get("tool"):
                names = list(self.recent.arguments_of(Rule(tools=[tool]), self._signatures))
            case "tool":
                tools = [*Tool.present(), *ClientTool.objects.exclude(name__contains="*")]
                names = sorted(tool.ref for tool in tools)
            case "group":
                names = sorted(group.name for group in Group.objects.all())
            case _:
                names = []
        return [("", "Choose…"), *((name, name) for name in names)] if names else []


_USUAL = next(iter(sentences.SOURCES))
