"""A workspace of its own for each test, in a tenant of its own, on the one running server."""

import secrets
from datetime import timedelta
from functools import cached_property

from django.utils import timezone

from apps.accounts.services import create_user
from apps.core.scope import in_workspace
from apps.ledger.models import Run
from apps.ledger.worker.sweeper import wake_stalled_runs
from apps.tenancy import models
from apps.tenancy.identity import present_actor
from tests.support.api import Api, Pages

PASSWORD = "correct horse battery"


class Member(Api):
    def __init__(self, workspace, role, of_the_tenant=False, **user):
        self.email = f"{role}-{secrets.token_hex(4)}@example.com"
        self.user = create_user(self.email, PASSWORD, **user)
        with in_workspace(workspace.tenant.management_id if of_the_tenant else workspace.id):
            self.member_id = models.Membership.objects.create(user=self.user, role=role).id
        self.tokens = Api(workspace.url).post("/login", {"email": self.email, "password": PASSWORD})
        super().__init__(workspace.url, self.tokens["access_token"])

    @cached_property
    def pages(self):
        return Pages.signed_in(self.url, self.email, PASSWORD)

    @property
    def actor(self):
        return present_actor(self.user.id)


class Workspace:
    def __init__(self, url, tenant=None):
        self.url, self.name = url, f"w{secrets.token_hex(4)}"
        self.tenant = tenant or models.Tenant.objects.create(name=self.name)
        self.id = models.Workspace.objects.create(tenant=self.tenant, name=self.name).id
        self.owner = self.member("owner")

    def member(self, role, **user):
        return Member(self, role, **user)

    def tenant_admin(self, role="admin"):
        """A member of the tenant's management workspace, and of no other."""
        return Member(self, role, of_the_tenant=True)

    def sibling(self):
        """Another workspace of the same tenant."""
        return Workspace(self.url, self.tenant)

    def allow_groups(self, *names):
        """Lets its tenant map these groups of the identity provider."""
        models.Tenant.objects.filter(id=self.tenant.id).update(sso_groups=sorted(names))

    def scope(self):
        return in_workspace(self.id)

    def publish(self, agent="support", **changes):
        self.owner.patch(f"/agents/{agent}", changes)
        return self.owner.post(f"/agents/{agent}/publish")

    def add_boss(self):
        """An agent that can only call `support`."""
        self.owner.apply(agents=[{"name": "boss", "model": "fast", "agents": ["support"]}])

    def lapse(self, run):
        """Makes a run's holder look stalled to everyone else."""
        with self.scope():
            assert Run.objects.filter(id=run["id"]).update(
                lease_expires_at=timezone.now() - timedelta(seconds=5), woken_at=None
            )
        wake_stalled_runs()
