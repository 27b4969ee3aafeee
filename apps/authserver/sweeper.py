"""Deletes expired codes, and the registrations that nobody uses."""

from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from apps.accounts.sweeper import delete_in_batches
from apps.authserver.models import AuthorizationCode, Client, DeviceRequest

#: Of registrations that nobody has let in yet. The oldest make room, so that a flood shuts nobody out.
MAX_UNUSED = 20_000
UNUSED_KEPT = timedelta(days=7)
#: After the last sign-in that a client can have had has expired.
USED_KEPT = timedelta(days=180)


def sweep() -> None:
    now, unused = timezone.now(), Client.objects.filter(allowed_at=None)
    delete_in_batches(AuthorizationCode.objects.filter(expires_at__lt=now))
    delete_in_batches(DeviceRequest.objects.filter(expires_at__lt=now))
    delete_in_batches(unused.filter(created_at__lt=now - UNUSED_KEPT))
    longest_sign_in = timedelta(days=settings.SOIT_SESSION_DAYS)
    delete_in_batches(Client.objects.filter(allowed_at__lt=now - longest_sign_in - USED_KEPT))
    for newest_too_many in unused.order_by("-id")[MAX_UNUSED : MAX_UNUSED + 1]:
        delete_in_batches(unused.filter(id__lte=newest_too_many.id))
