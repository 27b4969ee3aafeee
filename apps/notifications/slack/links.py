"""Links a Slack user to a member. A signed click proves the first, and a sign-in the second."""

from datetime import timedelta
from typing import TypeVar

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.urls import reverse
from django.utils import timezone

from apps.accounts.models import User
from apps.accounts.services import confirm_presence
from apps.audit import services as audit
from apps.core.crypto.tokens import hash_token, new_token
from apps.core.errors import Code, SoitError, not_found
from apps.core.scope import current_workspace_id, in_workspace, unscoped
from apps.notifications.models import SlackLink, SlackLinkOffer, SlackUser, Webhook
from apps.notifications.slack import app
from apps.tenancy.actors import Actor
from apps.tenancy.identity import Credential, ended, present_actor
from apps.tenancy.roles import Action

S = TypeVar("S", bound=SlackUser)

OFFER_LASTS = timedelta(minutes=10)


def actor_for(user: dict[str, str]) -> Actor | None:
    """The member whom a Slack user decides as, or None if they must link first. It is judged as a key is."""
    if (link := _of(SlackLink.objects.select_related("member"), user).first()) is None:
        return None
    if (actor := present_actor(link.member.user_id)) is None:
        raise ended()
    account = actor.membership.user
    Credential(account, actor).require_actor()
    # A link that a password alone made must not get round a second factor.
    if actor.workspace.requires_mfa and account.mfa_since and link.created_at < account.mfa_since:
        return None
    return actor


@transaction.atomic
def offer(user: dict[str, str]) -> str:
    """Returns a single-use address at which a member can claim this Slack user. Earlier ones stop working."""
    offers, token = SlackLinkOffer.objects.all(), new_token("soitl")
    offers.filter(created_at__lte=timezone.now() - OFFER_LASTS).delete()
    _of(offers, user).delete()
    offers.create(**user, token_hash=hash_token(token))
    page = reverse("console:link_slack", args=[token])
    return f"{settings.SOIT_PUBLIC_URL}{page}?workspace={current_workspace_id()}"


def find_offer(token: str) -> SlackLinkOffer:
    live = SlackLinkOffer.objects.filter(created_at__gt=timezone.now() - OFFER_LASTS)
    if (found := live.filter(token_hash=hash_token(token)).first()) is None:
        raise _gone()
    return found


def link(actor: Actor, offered: SlackLinkOffer, password: str) -> SlackLink:
    actor.require(Action.SELF_SERVICE)
    if not actor.sign_in_id:
        raise SoitError(Code.FORBIDDEN, "A key cannot link a Slack account. Sign in to do that.")
    # The link outlasts the sign-in, so a stolen cookie must not be enough to make one.
    confirm_presence(actor.membership.user, actor.sign_in_id, password)
    user = {name: getattr(offered, name) for name in SlackUser.FIELDS}
    with transaction.atomic():
        actor.workspace.lock()
        actor.require_live_sign_in()
        if present_actor(actor.user_id) is None:
            raise ended()
        links = SlackLink.objects.all()
        own = links.filter(member=actor.membership, app=offered.app)
        if other := own.exclude(team_id=offered.team_id, slack_user_id=offered.slack_user_id).first():
            message = (
                f"You are already linked to @{other.slack_user_name}, so this link may be someone else's. "
                "If you have changed Slack accounts, unlink the old one under Notifications first."
            )
            raise SoitError(Code.CONFLICT, message)
        if not SlackLinkOffer.objects.filter(id=offered.id).delete()[0]:
            raise _gone()
        for earlier in _of(links, user):
            _remove(actor, earlier)
        made = links.create(**user, member=actor.membership)
        audit.record(actor, "slack_link.created", made, _facts_of(made))
    return made


def visible_links(actor: Actor) -> QuerySet[SlackLink]:
    links = SlackLink.objects.select_related("member__user")
    return links if actor.can(Action.MANAGE_MEMBERS) else links.filter(member=actor.membership)


def apps_in_use() -> set[str]:
    """A link with any other `app` no longer works."""
    webhooks = Webhook.objects.filter(format=Webhook.Format.SLACK_APP)
    return {app.fingerprint(app.signing_secret_of(webhook)) for webhook in webhooks}


def find_link(actor: Actor, link_id: str) -> SlackLink:
    if (found := visible_links(actor).filter(id=link_id).first()) is None:
        raise not_found("Slack link", link_id)
    return found


@transaction.atomic
def unlink(actor: Actor, link_id: str) -> None:
    actor.require(Action.SELF_SERVICE)
    _remove(actor, find_link(actor, link_id))


def end_links_of(user: User, by: audit.Author) -> None:
    with unscoped():
        found = list(SlackLink.objects.filter(member__user=user))
    for one in found:
        with in_workspace(one.workspace_id):
            _remove(by, one)


def end_all_links(by: audit.Author) -> None:
    SlackLinkOffer.objects.all().delete()
    for one in SlackLink.objects.all():
        _remove(by, one)


def _remove(author: audit.Author, one: SlackLink) -> None:
    facts = _facts_of(one)
    if SlackLink.objects.filter(id=one.id).delete()[0]:
        audit.record(author, "slack_link.deleted", one, facts)


def _facts_of(one: SlackLink) -> dict[str, str]:
    return {"member": one.member.user.email, "team_id": one.team_id, "slack_user_id": one.slack_user_id}


def _of(rows: QuerySet[S], user: dict[str, str]) -> QuerySet[S]:
    return rows.filter(app=user["app"], team_id=user["team_id"], slack_user_id=user["slack_user_id"])


def _gone() -> SoitError:
    message = "This link is used, expired or for another workspace. Press the button in Slack for a new one."
    return SoitError(Code.NOT_FOUND, message)
