"""What the search in the frame finds in the admin: the pages of the reader's menu, and their rows."""

import json
from collections.abc import Iterator
from contextlib import suppress

from django.http import HttpRequest

from apps.accounts.models import User
from apps.console.search import PAGE, Hit, Query, closest, kind_of
from apps.core.errors import SoitError
from apps.portal import menu
from apps.portal.base import EditableAdmin, ScopedAdmin
from apps.tenancy.models import DirectoryGroup, Workspace
from apps.tenancy.pages import actor_of
from apps.tenancy.roles import Action


def find(request: HttpRequest, query: Query) -> Iterator[Hit]:
    if not (actor := actor_of(request)).can(Action.AUDIT):
        return
    for group in menu.groups(actor, ""):
        for item in group["items"]:
            section = item.get("section")
            purpose = section.purpose if section else ""
            # A few letters begin some word of nearly every page's purpose.
            about = f"{group.get('title', '')} {purpose}" if len(query.text) > 3 else ""
            if query.begins_words_of(f"{item['title']} {menu.OTHER_NAMES.get(item['title'], '')} {about}"):
                yield Hit(item["title"], PAGE, item["link"], purpose)
            if section and _has_pages_for_rows(section):
                yield from (_by_id if query.id else _by_name)(request, section, query)


def _has_pages_for_rows(section: ScopedAdmin) -> bool:
    """A proxy's rows have their pages in the section of their own model."""
    return not (section.is_one_page or section.opts.proxy)


def _has_names(section: ScopedAdmin) -> bool:
    """The other sections list records, of which there may be millions, and whose names may be content."""
    is_configuration = isinstance(section, EditableAdmin) or section.model in (User, DirectoryGroup)
    return is_configuration and bool(section.search_fields)


def _by_name(request: HttpRequest, section: ScopedAdmin, query: Query) -> Iterator[Hit]:
    if not _has_names(section):
        return
    # Quoted, since Django would give a quotation mark a meaning.
    terms = " ".join(json.dumps(word, ensure_ascii=False) for word in query.words_for(section.model))
    rows, _ = section.get_search_results(request, section.get_queryset(request), terms)
    for row in closest(rows, section.search_fields[0]):
        detail = row.display_name if isinstance(row, Workspace) else getattr(row, "description", "")
        yield Hit(str(row), kind_of(row), section.url("change", row.id), detail)


def _by_id(request: HttpRequest, section: ScopedAdmin, query: Query) -> Iterator[Hit]:
    if query.id.startswith(f"{section.model.id_prefix}_"):
        with suppress(SoitError):
            row = section.row(request, query.id)
            yield Hit(
                str(row) if _has_names(section) else row.id, kind_of(row), section.url("change", row.id)
            )
