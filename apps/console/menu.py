"""The console's menu, in the same shape as the admin's, so that one template draws both."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.urls import reverse

from apps.console.user_pages import OPEN_TO_USERS
from apps.ledger.access import rights
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action


@dataclass(frozen=True)
class MenuItem:
    title: str
    icon: str
    page: str
    #: The active item is the one with the longest of these words in the page's URL name.
    words: tuple[str, ...]
    is_visible_to: Callable[[Actor], bool] = lambda actor: True

    def match_length(self, page: str) -> int:
        return max((len(word) for word in self.words if word in page), default=0)


MENU = {
    "": [
        MenuItem("Home", "home", "home", ("home", "first_steps")),
        MenuItem("Chat", "forum", "chats", ("chat",), rights.may_run_any),
    ],
    "Build": [
        MenuItem("Agents", "smart_toy", "agents", ("agent",)),
        MenuItem("Workflows", "account_tree", "workflows", ("workflow",)),
        MenuItem("Knowledge", "library_books", "knowledge_bases", ("knowledge",)),
        MenuItem("Tools", "build", "tools", ("tool",)),
        MenuItem("Suites", "checklist", "suites", ("suite", "report")),
        MenuItem("Schedules", "schedule", "schedules", ("schedule", "trigger")),
    ],
    "Decide": [
        MenuItem("Approvals", "approval", "approvals", ("approval",)),
        MenuItem("Releases", "rocket_launch", "releases", ("release",)),
        MenuItem("Calls in doubt", "help", "doubts", ("doubt",)),
    ],
    "History": [
        MenuItem("Runs", "timeline", "runs", ("run", "ask_for_host")),
        MenuItem("Conversations", "speaker_notes", "conversations", ("conversation",)),
    ],
    "Yours": [
        MenuItem("Connect your app", "code", "connect", ("connect",)),
        MenuItem("API keys", "vpn_key", "api_keys", ("key",)),
        MenuItem("Linked accounts", "link", "connections", ("connection",)),
        MenuItem("Memory", "sticky_note_2", "memory", ("memory",)),
    ],
}


def groups(actor: Actor, page: str, waiting: dict[str, int]) -> list[dict[str, Any]]:
    """Builds the menu. `page` is the current URL name, and `waiting` has the badge counts by URL name."""
    nearest = max((item for group in MENU.values() for item in group), key=lambda e: e.match_length(page))
    every: list[dict[str, Any]] = [
        {
            "title": title,
            "items": [
                {
                    "title": item.title,
                    "icon": item.icon,
                    "link": reverse(f"console:{item.page}"),
                    "active": item is nearest and item.match_length(page) > 0,
                    "waiting": waiting.get(item.page),
                }
                for item in items
                if item.is_visible_to(actor)
                and _is_of_use(actor, item.page, waiting)
                and not actor.workspace.is_management
            ],
        }
        for title, items in MENU.items()
    ]
    return [group for group in every if group["items"]]


def _is_of_use(actor: Actor, page: str, waiting: dict[str, int]) -> bool:
    """A user's menu is short. It has a page of decisions only while one waits for them."""
    if actor.can(Action.READ):
        return True
    return page in OPEN_TO_USERS and page != "doubts" and (page != "approvals" or bool(waiting.get(page)))
