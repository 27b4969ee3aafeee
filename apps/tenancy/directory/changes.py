"""What every change to a directory has in common."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import transaction

from apps.core.scope import in_workspace
from apps.tenancy.models import Tenant


@contextmanager
def changing(tenant: Tenant) -> Iterator[None]:
    """A transaction with the directory in scope, and all of the tenant's workspaces locked.

    Someone who is joining holds one of those locks. So they have either joined before their deactivation
    looks for their memberships, or they see it.
    """
    with transaction.atomic(), in_workspace(tenant.management_id):
        list(tenant.workspaces.order_by("id").select_for_update(no_key=True).values_list("id"))
        yield
