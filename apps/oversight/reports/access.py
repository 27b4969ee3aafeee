"""Who had access during a period: the audit's events are replayed, and then compared with today's rows."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from django.db.models import Q

from apps.core.models import Row
from apps.ledger.access import grants
from apps.ledger.access.targets import present_grants
from apps.ledger.models import ALL_KINDS, GroupGrant, MemberGrant
from apps.observe.seal.shapes import Values, moment
from apps.oversight.reports.records import Period, retention_has_removed_records
from apps.oversight.reports.spans import Span, Spans
from apps.tenancy.models import ApiKey, Group, Membership, ScimToken, ServiceAccount
from apps.tools.models.tools import MCP_PREFIX, Tool, name_in

COLUMNS = ("Kind", "Who", "Access", "From", "Given by", "Until", "Ended by")

#: A group's fields, and what each lists.
_IN_GROUPS = {"members": "member", "service_accounts": "service_account"}
_KINDS = ("member", "service_account", "group", "grant", "api_key", "scim_token", "workspace")
#: Deleting one of these ends the grants, keys and places in groups that depend on it.
_DEPENDED_ON = (*ALL_KINDS, "model", "tool", "mcp_server", "group", "service_account")
#: The other events that can take a model or a tool away, and the one that can bring a model back.
_OF_TARGETS = ("plugin.deleted", "mcp_server.pinned", "model.withdrawn", "model.offered")
#: The events that are replayed, of whatever time.
EVENTS = Q(action__in=[*(f"{kind}.deleted" for kind in _DEPENDED_ON), *_OF_TARGETS]) | Q(
    *(Q(action__startswith=f"{kind}.") for kind in _KINDS), _connector=Q.OR
)


class Access:
    def __init__(self, period: Period) -> None:
        self.spans, self._present = Spans(period), dict(_present_spans())
        self._founding: Values = {}
        #: By grant, the event by which the tenant withdrew its model. One that is in use keeps its grants.
        self._withdrawals: dict[str, Values] = {}

    def take(self, event: Values) -> None:
        kind, _, change = event["action"].partition(".")
        if kind in _KINDS:
            getattr(self, f"_of_{kind}")(change, event, event["details"])
        if change == "deleted" and kind in _DEPENDED_ON:
            self._end_dependants(f"{kind}:{event['object_name']}", event)
        if event["action"] in _OF_TARGETS:
            self._of_targets(change, event, event["details"])

    def rows(self, now: str) -> Iterator[list[str]]:
        for key in self._withdrawals.keys() - self._present.keys():
            self._end(key, self._withdrawals[key])
        self.spans.reconcile(self._present)
        return self.spans.rows(now)

    def _of_targets(self, change: str, event: Values, details: Values) -> None:
        name = event["object_name"]
        if change == "deleted":
            for part in details.get("before", {}).get("callable_parts", ()):
                self._end_dependants(part, event)
        elif change == "pinned":
            for one in (one for one in details["changes"] if one["change"] == Tool.Drift.REMOVED):
                self._end_dependants(f"tool:{name}:{one['tool']}", event)
        elif change == "withdrawn":
            for key in (key for key, span in self.spans.open.items() if f"model:{name}" in span.depends_on):
                self._withdrawals.setdefault(key, event)
        else:
            self._withdrawals = {
                key: one for key, one in self._withdrawals.items() if one["object_id"] != event["object_id"]
            }

    def _of_workspace(self, change: str, event: Values, details: Values) -> None:
        if change == "created":
            self._founding = event

    def _of_member(self, change: str, event: Values, details: Values) -> None:
        key, email = event["object_id"], event["object_name"]
        if change in ("role_changed", "removed", "left") and key not in self.spans.open:
            # A workspace's first owner has no event of their own, and retention may have removed another's.
            span = _member(email, details.get("from") or details["role"])
            self.spans.open[key] = _from(self._founding, span) if self._is_founder(email) else span
        if change in ("joined", "role_changed"):
            self.spans.begin(key, _from(event, _member(email, details.get("to") or details["role"])))
        elif change in ("removed", "left"):
            self._end(key, event)
            self._end_dependants(f"member:{email}", event)

    def _of_service_account(self, change: str, event: Values, details: Values) -> None:
        key, name = event["object_id"], event["object_name"]
        role, before = details.get("changes", {}).get("role"), details.get("before", {}).get("role")
        if change != "created" and (role or change == "deleted"):
            self.spans.open.setdefault(key, _service_account(name, before or "not recorded"))
        if role:
            self.spans.begin(key, _from(event, _service_account(name, role)))
        elif change == "deleted":
            self._end(key, event)

    def _of_group(self, change: str, event: Values, details: Values) -> None:
        name = event["object_name"]
        for field, kind in _IN_GROUPS.items():
            # The identity provider adds and removes people. Anything else gives a whole list.
            added, removed = (
                details.get(one, ()) if kind == "member" else () for one in ("added", "removed")
            )
            for one in (*removed, *details.get("before", {}).get(field, ())):
                self.spans.open.setdefault(*_in_group(name, f"{kind}:{one}"))
            if (listed := details.get("changes", {}).get(field)) is not None:
                start = _in_group(name, f"{kind}:")[0]
                known = {key.removeprefix(start) for key in self.spans.open if key.startswith(start)}
                added, removed = listed, known - set(listed)
            for one in removed:
                self._end(_in_group(name, f"{kind}:{one}")[0], event)
            for key, span in (_in_group(name, f"{kind}:{one}") for one in added):
                self.spans.open.setdefault(key, _from(event, span))

    def _of_grant(self, change: str, event: Values, details: Values) -> None:
        if change == "created":
            self.spans.begin(event["object_id"], _from(event, _grant(details)))
        elif change == "deleted":
            self.spans.open.setdefault(event["object_id"], _grant(details))
            self._end(event["object_id"], event)

    def _of_api_key(self, change: str, event: Values, details: Values) -> None:
        key, time = event["object_id"], datetime.fromisoformat(event["created_at"])
        if change == "created":
            account = details.get("service_account")
            holder = f"service_account:{account}" if account else f"member:{event['actor']}"
            expires = moment(time + timedelta(days=details["expires_in_days"]))
            span = _key(holder, event["object_name"], details["scopes"])
            self.spans.begin(key, _from(event, replace(span, expires=expires)))
        elif change in ("rotated", "revoked"):
            unknown = Span("API key", "Not recorded", f"The key “{event['object_name']}”")
            old = self.spans.open.setdefault(key, replace(self._present.get(key, unknown)))
            if change == "revoked":
                self._end(key, event)
            else:
                self._rotate(old, event, time)

    def _of_scim_token(self, change: str, event: Values, details: Values) -> None:
        key = event["object_id"]
        span = self._present.get(key) or _scim_token(event["object_name"])
        if change == "created":
            self.spans.begin(key, _from(event, span))
        elif change == "revoked":
            self.spans.open.setdefault(key, span)
            self._end(key, event)

    def _rotate(self, old: Span, event: Values, time: datetime) -> None:
        new = _from(event, replace(old, end="", expires=""))
        if old.start and old.expires:
            lifetime = datetime.fromisoformat(old.expires) - datetime.fromisoformat(old.start)
            new.expires = moment(time + lifetime)
        self.spans.begin(event["details"]["new_key_id"], new)
        overlap = moment(time + timedelta(seconds=event["details"]["overlap_seconds"]))
        old.expires = min(old.expires or overlap, overlap)

    def _is_founder(self, email: str) -> bool:
        return bool(self._founding and self._founding["details"].get("owner") == email)

    def _end(self, key: str, event: Values) -> None:
        self.spans.end(key, event["created_at"], event["actor"])

    def _end_dependants(self, ref: str, event: Values) -> None:
        self.spans.end_all(lambda span: ref in span.depends_on, event["created_at"], event["actor"])


def _present_spans() -> Iterator[tuple[str, Span]]:
    def since(row: Row, span: Span) -> tuple[str, Span]:
        return row.id, replace(span, start=moment(row.created_at))

    has_gaps = retention_has_removed_records()
    for member in Membership.of_people():
        yield since(member, replace(_member(member.user.email, member.role), may_be_later=has_gaps))
    for account in ServiceAccount.objects.all():
        yield since(account, replace(_service_account(account.name, account.role), may_be_later=has_gaps))
    for token in ScimToken.objects.all():
        expires, end = (moment(time) if time else "" for time in (token.expires_at, token.revoked_at))
        yield since(token, replace(_scim_token(token.name), expires=expires, end=end))
    for group in Group.objects.all():
        for field, kind in _IN_GROUPS.items():
            yield from (_in_group(group.name, f"{kind}:{one}") for one in getattr(group, field))
    for given in (MemberGrant.objects.all(), GroupGrant.objects.all(), present_grants()):
        yield from (since(grant, _grant(grants.describe(grant))) for grant in given.select_related())
    for key in ApiKey.objects.select_related("holder__user", "holder__service_account"):
        user = key.holder.user
        holder = (
            f"service_account:{key.holder.service_account}" if user.is_service else f"member:{user.email}"
        )
        end = moment(key.revoked_at) if key.revoked_at else ""
        yield since(key, replace(_key(holder, key.name, key.scopes), expires=moment(key.expires_at), end=end))


def _from(event: Values, span: Span) -> Span:
    return replace(span, start=event["created_at"], given_by=event["actor"])


def _who(ref: str) -> str:
    kind, _, name = ref.partition(":")
    return name if kind == "member" else f"The {kind.replace('_', ' ')} {name}"


def _member(email: str, role: str) -> Span:
    return Span("Member", email, f"The role {role}")


def _service_account(name: str, role: str) -> Span:
    return Span("Service account", _who(f"service_account:{name}"), f"The role {role}")


def _in_group(group: str, ref: str) -> tuple[str, Span]:
    return f"{group} {ref}", Span(
        "Group", _who(ref), f"In the group {group}", depends_on=(f"group:{group}", ref)
    )


def _grant(described: Values) -> Span:
    given = {kind: name for kind, name in described.items() if name and kind != "permission"}
    [holder] = (f"{kind}:{given.pop(kind)}" for kind in grants.HOLDERS if kind in given)
    subject = next(f"{kind}:{name}" for kind, name in given.items())
    what = f"May {described['permission'].replace('_', ' ')} {_who(subject).replace('The', 'the', 1)}"
    return Span("Grant", _who(holder), what, depends_on=(holder, *_needed_by(subject)))


def _needed_by(subject: str) -> list[str]:
    """What a grant on this goes with. A grant has a tool's ref, and an event has its name."""
    kind, _, ref = subject.partition(":")
    if kind != "tool" or "*" in ref:
        return [subject]
    server = [f"mcp_server:{ref.split(':')[1]}"] if ref.startswith(MCP_PREFIX) else []
    return [f"tool:{name_in(ref)}", *server]


def _scim_token(name: str) -> Span:
    return Span("SCIM token", "The identity provider", f"The token “{name}”, to provision people and groups")


def _key(holder: str, name: str, scopes: Collection[str]) -> Span:
    what = f"The key “{name}”, for {', '.join(sorted(set(scopes)))}"
    return Span("API key", _who(holder), what, depends_on=(holder,))
