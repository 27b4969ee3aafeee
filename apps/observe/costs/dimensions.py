"""What costs are grouped and filtered by."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from django.db.models import Q
from django.utils.functional import cached_property

from apps.accounts.models import CLOSED_DOMAIN, User
from apps.core.crypto import keyring
from apps.ledger.models import KINDS, Subject
from apps.observe.costs import stamps

#: The column of `reading.totals` that each dimension is read from.
COLUMNS = {
    "cost_center": "cost_center",
    "workspace": "workspace_id",
    "member": "principal",
    "group": "groups",
    "key_id": "key_line",
    "end_user": "end_user",
    "tag": "tags",
    "agent": "lineage",
    "workflow": "lineage",
    "model": "source",
    "tool": "source",
    "source": "source",
    "source_kind": "source_kind",
    "run_source": "door",
    "day": "day",
    "month": "month",
}
#: Starts what a tenant's admins see in place of an end user's name.
HIDDEN = "hidden-"

_TOOLS = ("tool:", "mcp_tool:")


def hidden_name(values: dict[str, Any]) -> str:
    whose = f"shown {values['workspace_id']} {values['end_user']}"
    return HIDDEN + keyring.digests(whose.encode(errors="replace"))[0][:16]


def is_hidden_name(name: str) -> bool:
    return re.fullmatch(f"{HIDDEN}[0-9a-f]{{16}}", name) is not None


class Dimensions:
    """Translates between the columns of some workspaces' costs and the names that people use."""

    def __init__(self, workspaces: dict[str, str], *, hides_end_users: bool) -> None:
        """`workspaces` has their names, by id."""
        self._workspaces, self._hides_end_users = workspaces, hides_end_users

    def values(self, dimension: str, row: dict[str, Any]) -> Sequence[str]:
        """A row's values for one dimension: none, one or several."""
        if not (value := row[COLUMNS[dimension]]):
            return []
        match dimension:
            case "group" | "tag":
                return list(value)
            case "agent" | "workflow":
                above = (self._subjects.get(one, ("", "")) for one in value.split())
                return list({name for kind, name in above if kind == dimension})
            case "model":
                return [value.removeprefix("model:")] if value.startswith("model:") else []
            case "tool":
                return [value] if value.startswith(_TOOLS) else []
            case "member":
                return [self._closed_accounts.get(row["principal_id"], value)]
            case "workspace":
                return [self._workspaces[value]]
            case "end_user" if self._hides_end_users:
                return [hidden_name(row)]
        return [str(value)]

    def conditions(self, query: dict[str, Any]) -> Iterator[Q]:
        """The query's filters, other than its period, workspace and end user."""
        yield from stamps.conditions(query)
        for name in ("source", "source_kind", "run_source", "sandbox"):
            if name in query:
                yield Q(**{COLUMNS.get(name, name): query[name]})
        if name := query.get("model", ""):
            yield Q(source=f"model:{name.removeprefix('model:')}")
        if name := query.get("tool", ""):
            yield _any([Q(source__startswith=one) for one in _TOOLS])
            yield Q(source=name) | Q(source__endswith=f":{name}")
        for kind in (kind for kind in KINDS if kind in query):
            ids = [one for one, subject in self._subjects.items() if subject == (kind, query[kind])]
            yield _any([Q(lineage__contains=one) for one in ids])

    @cached_property
    def _closed_accounts(self) -> dict[str, str]:
        """What has taken the place of each one's address, by its id."""
        closed = User.objects.filter(is_active=False, email__endswith=f"@{CLOSED_DOMAIN}")
        return dict(closed.values_list("id", "email"))

    @cached_property
    def _subjects(self) -> dict[str, tuple[str, str]]:
        subjects = Subject.objects.filter(workspace_id__in=self._workspaces)
        return {one: (kind, name) for one, kind, name in subjects.values_list("id", "kind", "name")}


def _any(conditions: Collection[Q]) -> Q:
    return Q(Q(id__in=[]), *conditions, _connector=Q.OR)
