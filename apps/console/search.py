"""The search in the frame. Of what the reader may see, it finds objects by name, and records by id.

It reads no content, and no table that grows with runs except by id.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from django.db.models import Q, QuerySet
from django.db.models.functions import Length
from django.http import HttpRequest
from django.urls import reverse

from apps.agents.definitions import AGENTS
from apps.approvals.services import visible_approvals
from apps.console import menu
from apps.core.ids import is_id
from apps.evals import releases, reports
from apps.evals.definitions import SUITES
from apps.knowledge.definitions import KNOWLEDGE_BASES
from apps.ledger.access import explain
from apps.ledger.access.runs import visible_runs
from apps.ledger.actions.doubts import visible_calls
from apps.observe.runs.conversations import visible_threads
from apps.schedules.definitions import SCHEDULES, TRIGGERS
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import Section
from apps.tenancy.keys import visible_keys
from apps.tenancy.pages import actor_of
from apps.tenancy.roles import Action
from apps.tools.models import Tool
from apps.workflows.definitions import WORKFLOWS

MOST_OF_A_KIND = 20
PAGE = "Page"

#: The page of each is named for its kind.
_SECTIONS: list[Section[Any]] = [AGENTS, WORKFLOWS, KNOWLEDGE_BASES, SUITES, SCHEDULES, TRIGGERS]
_OF_THE_ACCOUNT = {
    "Notifications": "console:notifications",
    "Security": "security",
    "Your workspaces": "console:workspaces",
}


@dataclass(frozen=True)
class Hit:
    title: str
    kind: str
    url: str
    detail: str = ""

    @property
    def side(self) -> str:
        return "Admin" if self.url.startswith("/admin/") else "Console"


@dataclass(frozen=True)
class Query:
    text: str

    @property
    def words(self) -> list[str]:
        return self.text.lower().split()

    @property
    def id(self) -> str:
        return self.text if is_id(self.text) else ""

    def begins_words_of(self, text: str) -> bool:
        return all(re.search(rf"(?<!\w){re.escape(word)}", text.lower()) for word in self.words)

    def words_for(self, model: Any) -> list[str]:
        """Leaves out the words that name the kind, so that "refund rule" finds the rule `refunds`."""
        kind = f"{model._meta.verbose_name} {model._meta.verbose_name_plural}".lower().split()
        return [word for word in self.words if word not in kind]


#: The admin adds its own here.
sources: list[Callable[[HttpRequest, Query], Iterable[Hit]]] = []


def find(request: HttpRequest, query: Query, side: str) -> list[Hit]:
    """The best match comes first. Among equals, that is a page, and then what is on the reader's `side`."""
    actor = actor_of(request)
    hits = [*_pages(actor, query), *(hit for source in sources for hit in source(request, query))]
    if not actor.workspace.is_management:
        hits += [*_records(actor, query.id), *_objects(actor, query)]
    unique = {(hit.url, hit.title): hit for hit in hits}.values()
    return sorted(unique, key=lambda hit: (_distance(hit, query), hit.kind != PAGE, hit.side != side))


def closest(rows: QuerySet[Any], field: str) -> list[Any]:
    """The shortest names first, so that the very name that was typed is never cut off."""
    return list(rows.order_by(Length(field), field)[:MOST_OF_A_KIND])


def kind_of(model: Any) -> str:
    name = str(model._meta.verbose_name)
    return name[0].upper() + name[1:]


def _distance(hit: Hit, query: Query) -> int:
    title, text = hit.title.lower(), query.text.lower()
    tests = (
        title == text,
        title.startswith(text),
        all(word in title for word in query.words),
        all(word in f"{title} {hit.kind.lower()}" for word in query.words),
        True,
    )
    return tests.index(True)


def _pages(actor: Actor, query: Query) -> Iterator[Hit]:
    pages = {item["title"]: item["link"] for group in menu.groups(actor, "", {}) for item in group["items"]}
    pages |= {title: reverse(name) for title, name in _OF_THE_ACCOUNT.items()}
    return (Hit(title, PAGE, url) for title, url in pages.items() if query.begins_words_of(title))


def _objects(actor: Actor, query: Query) -> Iterator[Hit]:
    if not actor.can(Action.AUDIT):
        for key in _matching(visible_keys(actor), query):
            yield Hit(key.name, kind_of(key), reverse("console:api_keys"))
    if not actor.can(Action.READ):
        yield from _given_to_a_user(actor, query)
        return
    for section in _SECTIONS:
        for row in _matching(section.visible(actor), query):
            yield Hit(
                row.name, kind_of(row), reverse(f"console:{section.kind}", args=[row.name]), _about(row)
            )
    for tool in _matching(Tool.present(), query):
        yield Hit(tool.name, kind_of(tool), reverse("console:tool", args=[tool.id]), _about(tool))


def _given_to_a_user(actor: Actor, query: Query) -> Iterator[Hit]:
    """A user reads no definition, so these lead to where they can be used."""
    given = explain.open_to(actor)
    for kind, page in (("agent", "console:chat"), ("workflow", "console:start_workflow")):
        for row in given[kind]:
            if all(word in f"{row.name} {kind}s".lower() for word in query.words):
                yield Hit(row.name, kind.capitalize(), reverse(page, args=[row.name]))


def _matching(rows: QuerySet[Any], query: Query) -> list[Any]:
    if query.id:
        return list(rows.filter(id=query.id))
    has_description = any(field.name == "description" for field in rows.model._meta.fields)
    for word in query.words_for(rows.model):
        rows = rows.filter(
            Q(name__icontains=word) | (Q(description__icontains=word) if has_description else Q())
        )
    return closest(rows, "name")


def _about(row: Any) -> str:
    return str(getattr(row, "description", ""))


def _records(actor: Actor, record_id: str) -> Iterator[Hit]:
    if not record_id:
        return
    kinds: list[tuple[str, QuerySet[Any], str]] = [
        ("Run", visible_runs(actor), "run"),
        ("Approval", visible_approvals(actor), "approval"),
        ("Conversation", visible_threads(actor), "conversation"),
    ]
    if actor.can(Action.READ):
        kinds += [
            ("Report", reports.visible(actor), "report"),
            ("Release", releases.visible(actor), "release"),
        ]
    for kind, rows, page in kinds:
        if record_id.startswith(f"{rows.model.id_prefix}_") and rows.filter(id=record_id).exists():
            yield Hit(record_id, kind, reverse(f"console:{page}", args=[record_id]))
    for run_id in visible_calls(actor).filter(id=record_id).values_list("run_id", flat=True):
        yield Hit(record_id, "Tool call", reverse("console:run", args=[run_id]))
