"""The console's menu, in the shape that the admin's theme gives its own, so that one template draws both."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.urls import reverse

from apps.ledger.access import rights
from apps.tenancy.actors import Actor


@dataclass(frozen=True)
class Entry:
    title: str
    icon: str
    page: str
    #: A page is under the entry that has the longest of these in its URL's name.
    words: tuple[str, ...]
    is_for: Callable[[Actor], bool] = lambda actor: True

    def closeness(self, page: str) -> int:
        return max((len(word) for word in self.words if word in page), default=0)


MENU = {
    "": [
        Entry("Home", "home", "home", ("home", "first_steps")),
        Entry("Chat", "forum", "chats", ("chat",), rights.may_run_any),
    ],
    "Build": [
        Entry("Agents", "smart_toy", "agents", ("agent",)),
        Entry("Workflows", "account_tree", "workflows", ("workflow",)),
        Entry("Knowledge", "library_books", "knowledge_bases", ("knowledge",)),
        Entry("Tools", "build", "tools", ("tool",)),
        Entry("Suites", "checklist", "suites", ("suite", "report")),
        Entry("Schedules", "schedule", "schedules", ("schedule", "trigger")),
    ],
    "Decide": [
        Entry("Approvals", "approval", "approvals", ("approval",)),
        Entry("Releases", "rocket_launch", "releases", ("release",)),
        Entry("Calls in doubt", "help", "doubts", ("doubt",)),
    ],
    "History": [
        Entry("Runs", "timeline", "runs", ("run", "ask_for_host")),
        Entry("Conversations", "speaker_notes", "conversations", ("conversation",)),
    ],
    "Yours": [
        Entry("Connect your app", "code", "connect", ("connect",)),
        Entry("API keys", "vpn_key", "api_keys", ("key",)),
        Entry("Linked accounts", "link", "connections", ("connection",)),
        Entry("Memory", "sticky_note_2", "memory", ("memory",)),
    ],
}


def groups(actor: Actor, page: str, waiting: dict[str, int]) -> list[dict[str, Any]]:
    """`page` is the URL name of the page being shown. `waiting` has the count to put beside an entry."""
    nearest = max((entry for group in MENU.values() for entry in group), key=lambda e: e.closeness(page))
    return [
        {
            "title": title,
            "items": [
                {
                    "title": entry.title,
                    "icon": entry.icon,
                    "link": reverse(f"console:{entry.page}"),
                    "active": entry is nearest and entry.closeness(page) > 0,
                    "has_permission": entry.is_for(actor),
                    "waiting": waiting.get(entry.page),
                }
                for entry in entries
            ],
        }
        for title, entries in MENU.items()
    ]
