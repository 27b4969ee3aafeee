"""A sign-in's life: its start, its tokens, its use and its end."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings
from django.contrib.sessions.models import Session
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from apps.accounts import audit_events, throttle
from apps.accounts.models import RefreshToken, SignIn, Ticket, User, is_live, live_sign_ins
from apps.accounts.requirements import earliest_end, terms_by_workspace
from apps.accounts.tokens import issue_access_token, seconds_for
from apps.audit.models import Outcome
from apps.audit.services import Author
from apps.core.crypto.tokens import hash_token, new_token
from apps.core.errors import Code, SoitError, not_found
from apps.core.http.request_context import client
from apps.core.loop import require_a_thread

#: Reuse of the latest refresh token within this time is treated as a second tab, and not as theft.
REFRESH_GRACE = timedelta(seconds=10)
#: Activity is recorded no more often than this, so that most requests write nothing.
NOTED_EVERY = timedelta(minutes=1)


@dataclass(frozen=True)
class TokenPair:
    access_token: str
    refresh_token: str
    expires_in: int
    token_type: str = "Bearer"


def signed_out() -> SoitError:
    return SoitError(Code.UNAUTHORIZED, "This sign-in has ended. Sign in again.")


def require_live(user: User, sign_in_id: str) -> None:
    """Locks the user and checks the sign-in again, so that a request cannot outrun the reset that ends it."""
    user.locked()
    if not live_sign_ins().filter(id=sign_in_id).exists():
        raise signed_out()


def start(user: User, method: str, second_factor: str | None = None) -> SignIn:
    """Creates and audits a sign-in. Call it with the user locked."""
    now = timezone.now()
    sign_in = SignIn(
        user=user, method=method, created_at=now, expires_at=now + timedelta(days=settings.SOIT_SESSION_DAYS)
    )
    return _begin(sign_in, {"second_factor": second_factor})


def start_from(parent: SignIn, **app: str) -> SignIn:
    """Signs an app in by a live sign-in's leave. Call it with the user locked.

    It dates from the parent's start, when the person last proved who they are. So it neither outlasts the
    parent nor passes for a fresh sign-in.
    """
    inherited = {name: getattr(parent, name) for name in ("user", "method", "created_at", "expires_at")}
    return _begin(SignIn(parent_id=parent.id, **inherited, **app), {"parent_id": parent.id})


def _begin(sign_in: SignIn, details: dict[str, str | None]) -> SignIn:
    user, sign_in.last_active_at = sign_in.user, timezone.now()
    sign_in.address, sign_in.user_agent = client.get().address, client.get().user_agent
    sign_in.save(force_insert=True)
    User.objects.filter(id=user.id).update(last_active_at=sign_in.last_active_at)
    apply_terms(user, sign_in.id)
    sign_in.refresh_from_db()
    details = {"session_id": sign_in.id, "method": sign_in.method, **details}
    audit_events.record(user, "session.started", details)
    return sign_in


def apply_terms(user: User, only: str = "") -> None:
    """Applies the current terms of the user's workspaces to their sign-ins. It never lengthens a sign-in."""
    all_terms, now = terms_by_workspace(user.id).values(), timezone.now()
    for sign_in in live_sign_ins().filter(user=user, **({"id": only} if only else {})):
        sign_in.expires_at = earliest_end(sign_in.created_at, sign_in.expires_at, all_terms)
        idle = min(
            filter(None, [sign_in.idle_minutes, *(terms.idle_minutes for terms in all_terms)]), default=None
        )
        if idle and idle != sign_in.idle_minutes:
            # Its last use may be up to a minute later than was noted.
            used = min(now, (sign_in.last_active_at or now) + NOTED_EVERY)
            until = min(filter(None, [used + timedelta(minutes=idle), sign_in.idle_until]))
            SignIn.objects.filter(id=sign_in.id).update(idle_minutes=idle, idle_until=until)
        sign_in.save(update_fields=["expires_at"])


def note_use(sign_in_id: str, last_active_at: datetime | None, idle_minutes: int | None) -> None:
    now, idle = timezone.now(), timedelta(minutes=idle_minutes) if idle_minutes else None
    if last_active_at is None or now - last_active_at > min(NOTED_EVERY, idle / 10 if idle else NOTED_EVERY):
        require_a_thread()
        unchanged = SignIn.objects.filter(id=sign_in_id, idle_minutes=idle_minutes)
        unchanged.update(last_active_at=now, idle_until=now + idle if idle else None)


def issue_tokens(sign_in: SignIn) -> TokenPair:
    refresh_token = new_token("soitr")
    RefreshToken.objects.create(sign_in=sign_in, token_hash=hash_token(refresh_token))
    return TokenPair(issue_access_token(sign_in), refresh_token, seconds_for(sign_in))


def find_refresh_token(refresh_token: str) -> RefreshToken | None:
    tokens = RefreshToken.objects.filter(token_hash=hash_token(refresh_token))
    return tokens.select_related("sign_in__user").first()


def refresh(refresh_token: str) -> TokenPair:
    """Trades a refresh token, once, for a new pair. That neither extends the sign-in nor counts as use."""
    token = find_refresh_token(refresh_token)
    # The revocation commits first: raising inside its transaction would roll it back.
    if token is not None and not token.sign_in.is_limited:
        with transaction.atomic():
            if (sign_in := use_up(token)) is not None:
                return issue_tokens(sign_in)
    throttle.count(throttle.TOKENS, token.sign_in.user.email if token else "")
    raise SoitError(Code.UNAUTHORIZED, "This refresh token is used, expired or unknown. Sign in again.")


def use_up(token: RefreshToken) -> SignIn | None:
    """Marks a refresh token as used, and returns its sign-in if that may have new tokens.

    Reuse revokes the sign-in. Call it in a transaction, and commit that whatever it returns.
    """
    user, now = token.sign_in.user.locked(), timezone.now()
    if (sign_in := live_sign_ins().filter(id=token.sign_in_id).first()) is None:
        return None
    token.refresh_from_db(fields=["used_at"])
    if token.used_at is None:
        RefreshToken.objects.filter(id=token.id).update(used_at=now)
        SignIn.objects.filter(id=sign_in.id).update(last_refresh_id=token.id)
        return sign_in
    if sign_in.last_refresh_id == token.id and now - token.used_at <= REFRESH_GRACE:
        message = "This refresh token was traded a moment ago. Use the pair that it was traded for."
        raise SoitError(Code.CONFLICT, message)
    revoke_as_stolen(user, sign_in.id)
    return None


def revoke_as_stolen(user: User, sign_in_id: str) -> None:
    """For a sign-in one of whose single-use tokens was used again. Call it with the user locked."""
    if revoke(with_descendants(user, sign_in_id), "token_reused"):
        audit_events.record(user, "session.token_reused", {"session_id": sign_in_id}, outcome=Outcome.DENIED)


def with_descendants(user: User, sign_in_id: str) -> QuerySet[SignIn]:
    """A sign-in, the apps that it let in, and those that they let in."""
    ids, newest = [], [sign_in_id]
    while newest:
        ids += newest
        newest = list(user.sign_ins.filter(parent_id__in=newest).values_list("id", flat=True))
    return user.sign_ins.filter(id__in=ids)


def revoke(sign_ins: QuerySet[SignIn], reason: str) -> list[str]:
    """Revokes sign-ins and returns the ids of those that were live. Call it with their user locked."""
    ids = list(live_sign_ins().filter(id__in=sign_ins.values("id")).values_list("id", flat=True))
    SignIn.objects.filter(id__in=ids).update(revoked_at=timezone.now(), end_reason=reason)
    return ids


@transaction.atomic
def end_one(user: User, sign_in_id: str, reason: str = "revoked", by: Author | None = None) -> None:
    """Ends a sign-in, with the apps that it let in."""
    if not user.locked().sign_ins.filter(id=sign_in_id).exists():
        raise not_found("session", sign_in_id)
    for ended in revoke(with_descendants(user, sign_in_id), reason):
        audit_events.record(user, "session.ended", {"session_id": ended, "reason": reason}, by=by)


@transaction.atomic
def end_all(user: User, reason: str = "revoked", by: Author | None = None, *, but: str = "") -> int:
    """Ends the user's sign-ins, and any that still wait for a code. Returns how many live sign-ins ended."""
    ended = revoke(user.locked().sign_ins.exclude(id=but), reason)
    user.tickets.filter(purpose="challenge").delete()
    for sign_in_id in ended:
        audit_events.record(user, "session.ended", {"session_id": sign_in_id, "reason": reason}, by=by)
    return len(ended)


def end_everyones(reason: str) -> int:
    """Ends all sign-ins, links and challenges, for an offline restore. Returns how many sign-ins ended."""
    Ticket.objects.all().delete()
    Session.objects.all().delete()
    return SignIn.objects.filter(is_live(timezone.now())).update(revoked_at=timezone.now(), end_reason=reason)
