"""Deletes expired sign-ins, tokens, submissions and throttle rows. The audit keeps the history."""

from datetime import timedelta
from typing import Any

from django.contrib.sessions.models import Session
from django.db.models import Q, QuerySet
from django.utils import timezone

from apps.accounts.models import AccessToken, RefreshToken, SignIn, Strike, Submission, Ticket
from apps.accounts.throttle import DAY

KEPT = timedelta(days=7)
BATCH_SIZE = 500


def sweep() -> None:
    now = timezone.now()
    over = SignIn.objects.filter(
        Q(revoked_at__lt=now - KEPT) | Q(expires_at__lt=now - KEPT) | Q(idle_until__lt=now - KEPT)
    )
    stale: list[QuerySet[Any]] = [
        AccessToken.objects.filter(expires_at__lt=now),
        RefreshToken.objects.filter(sign_in__in=over),
        over.filter(refresh_tokens=None),
        Ticket.objects.filter(expires_at__lt=now),
        Strike.objects.filter(created_at__lt=now - timedelta(seconds=DAY)),
        Submission.objects.filter(expires_at__lt=now),
        Session.objects.filter(expire_date__lt=now),
    ]
    for rows in stale:
        delete_in_batches(rows)
    old = Submission.objects.filter(response__isnull=False, created_at__lt=now - Submission.RESPONSE_KEPT)
    old.update(response=None)


def delete_in_batches(rows: QuerySet[Any]) -> None:
    while ids := list(rows.values_list("pk", flat=True)[:BATCH_SIZE]):
        rows.model.objects.filter(pk__in=ids).delete()
