"""Finds the tools, hosts, secrets, keys and grants that have been there for a review's days, unused."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial

from django.db.models import Exists, OuterRef
from django.utils import timezone

from apps.audit.models import ABOUT_NO_RUN, AuditEvent, ContentRead
from apps.core.errors import SoitError
from apps.core.http.hosts import HostPattern
from apps.egress.services import EGRESS
from apps.egress.urls import destination_of
from apps.ledger.access import grants
from apps.ledger.models import CallGrant, Grant, Level, Run, Step, emails_of, level_of
from apps.llm.models import Provider
from apps.notifications.models import Webhook
from apps.observe.index import uses
from apps.oversight.models import SiemStream
from apps.policy.models import Revision, Rule
from apps.policy.safety import SAFETY
from apps.review.findings import DAYS, Finding, Kind, listed
from apps.review.fixes import AddRule, Remove, RemoveHost
from apps.review.usage import Usage
from apps.secrets.models import Secret
from apps.secrets.services import delete_secret
from apps.tenancy import definitions, keys
from apps.tenancy.actors import Actor
from apps.tenancy.models import ApiKey
from apps.tools.models import Authority, McpServer, Tool

#: These use a secret with no step in the ledger.
_USERS_OFF_THE_LEDGER = ("webhook ", "siem_stream ", "trigger ", "the content classifier")


def findings(actor: Actor, usage: Usage) -> Iterator[Finding]:
    yield from _tools(usage)
    yield from _hosts(usage)
    yield from _secrets(usage)
    yield from _keys(actor, usage)
    yield from _grants(actor, usage)


def _since(created_at: datetime, use: str) -> str:
    return f"It has been here since {timezone.localtime(created_at):%-d %B %Y}, and {use} in {DAYS} days."


def _tools(usage: Usage) -> Iterator[Finding]:
    closing = list(Rule.objects.filter(mode=Rule.Mode.ENFORCE, action=Rule.Action.DENY, when="true"))
    for tool in Tool.present().filter(created_at__lt=usage.since):
        if tool.ref in usage.calls or not tool.is_enabled or any(rule.covers(tool.ref) for rule in closing):
            continue
        users = definitions.users_of(tool)
        evidence = [_since(tool.created_at, "nobody has called it")]
        evidence += [f"It is still given to {listed(users)}."] if users else []
        description = f"Calls to {tool.ref} are denied, since nobody was using it."
        fix = AddRule.of(
            description, named_for=f"unused-{tool.name}", tools=[tool.ref], action=Rule.Action.DENY.value
        )
        yield Finding(Kind.UNUSED_TOOL, tool.ref, evidence, fix)


def _hosts(usage: Usage) -> Iterator[Finding]:
    if (then := Revision.objects.filter(created_at__lt=usage.since).order_by("-number").first()) is None:
        return
    # An entry that was off the list for a while has not been allowed all along.
    documents = Revision.objects.filter(number__gte=then.number).values_list("document", flat=True)
    lists = [EGRESS.describe(), *(document["egress"] for document in documents.iterator())]
    others = list(_hosts_off_the_ledger())
    for name in ("allow", "allow_private"):
        for entry in (one for one in lists[0][name] if all(one in each[name] for each in lists)):
            if entry not in usage.egress_entries and not any(uses.covers(entry, one) for one in others):
                evidence = (
                    f"It has been allowed for over {DAYS} days, and no call has gone there or named it."
                )
                fix = RemoveHost(f"{entry} is taken off the egress list.", entry)
                yield Finding(Kind.UNUSED_HOST, entry, [evidence], fix)


def _hosts_off_the_ledger() -> Iterator[HostPattern]:
    """Webhooks, the classifier, OAuth and reading a server's tools pass egress too, and leave no step."""
    settings = [
        SAFETY.describe()["classifier"],
        list(Webhook.objects.values_list("url")),
        list(SiemStream.objects.values_list("url")),
        list(McpServer.objects.values_list("url", "auth")),
        list(Tool.objects.values_list("auth")),
        list(Authority.objects.values_list()),
    ]
    for url in re.findall(r'https?://[^/"?#\s]+', json.dumps(settings, default=str)):
        with suppress(SoitError):
            destination = destination_of(url)
            yield HostPattern(destination.host, destination.port)


def _secrets(usage: Usage) -> Iterator[Finding]:
    for secret in Secret.objects.filter(created_at__lt=usage.since).exclude(id__in=usage.secret_ids):
        providers = Provider.objects.filter(credential=secret)
        users = [*definitions.users_of(secret), *(f"provider {provider}" for provider in providers)]
        if any(user.startswith(_USERS_OFF_THE_LEDGER) for user in users):
            continue
        evidence, fix = [_since(secret.created_at, "no call has sent it")], None
        if users:
            evidence.append(f"It can be deleted once {listed(users)} no longer refers to it.")
        else:
            description = f"The secret {secret} is deleted. Revoke it where it was issued, too."
            fix = Remove(description, secret, partial(delete_secret, secret=secret), partial(_sent, secret))
        yield Finding(Kind.UNUSED_SECRET, secret.name, evidence, fix, secret.id)


def _sent(secret: Secret, step: Step) -> bool:
    return any(one["secret_id"] == secret.id for one in step.decisions.get("secrets", ()))


def _keys(actor: Actor, usage: Usage) -> Iterator[Finding]:
    for key in (
        keys.visible_keys(actor).filter(created_at__lt=usage.since).exclude(last_used_at__gte=usage.since)
    ):
        if key.is_live:
            holder = getattr(key.holder, "service_account", key.holder)
            last = (
                f"was last used on {timezone.localtime(key.last_used_at):%-d %B %Y}"
                if key.last_used_at
                else "has never been used"
            )
            made = timezone.localtime(key.created_at)
            evidence = f"It is held by {holder}, was made on {made:%-d %B %Y}, and {last}."
            description = f"The key {key}, which starts with {key.hint}, is revoked."
            fix = Remove(description, key, partial(keys.revoke_key, key=key), partial(_called_with, key))
            yield Finding(Kind.UNUSED_KEY, key.name, [evidence], fix, key.id)


def _called_with(key: ApiKey, step: Step) -> bool:
    return step.run.api_key_id == key.id


def _grants(actor: Actor, usage: Usage) -> Iterator[Finding]:
    """Reading a definition leaves no record, so a grant to view is never known to be unused."""
    for grant in grants.visible_grants(actor, created_at__lt=usage.since):
        if level_of(grant) == Level.VIEW or grant.id in usage.grant_ids or _has_built_with(grant, usage):
            continue
        name = grants.name_of(grants.describe(grant))
        revoke = partial(grants.revoke, grant=grant)
        fix = Remove(f"The grant {name} is revoked.", grant, revoke, partial(_relied_on, grant))
        yield Finding(
            Kind.UNUSED_GRANT, name, [_since(grant.created_at, "no call has needed it")], fix, grant.id
        )


def _has_built_with(grant: Grant, usage: Usage) -> bool:
    """Whether a holder has changed its subject or, with a grant to debug, read someone else's run of it."""
    if isinstance(grant, CallGrant) or level_of(grant) == Level.RUN:
        return False
    theirs = AuditEvent.objects.filter(actor__in=emails_of(grant), created_at__gte=usage.since)
    if theirs.filter(ABOUT_NO_RUN, object_id=grant.content_object_id).exists():
        return True
    # This starts from the readings, since there are far fewer of those than of events or runs.
    of_it = Run.objects.filter(id=OuterRef("run_id"), lineage__contains=grant.content_object_id)
    read = ContentRead.objects.filter(Exists(theirs.filter(id=OuterRef("event_id"))), Exists(of_it))
    return level_of(grant) == Level.DEBUG and read.exists()


def _relied_on(grant: Grant, step: Step) -> bool:
    return grant.id in step.decisions["permission"].get("grant_ids", ())
