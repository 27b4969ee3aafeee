"""A workspace of its own for each test, in a tenant of its own, on the one running server."""

import secrets
from datetime import timedelta
from functools import cached_property

from django.utils import timezone

from apps.accounts.services import create_user
from apps.core.scope import in_workspace
from apps.ledger.models import Run
from apps.ledger.sweeping import wake_stalled_runs
from apps.tenancy import models
from apps.tenancy.identity import present_actor
from tests.support.api import Api, Pages

PASSWORD = "correct horse battery"
SHOP_TOKEN = "shop-7f3a/9c+token=="
MODEL_KEY = "sk-model-5d1e8b2f4a"
ORDER = {
    "type": "object",
    "properties": {"order": {"type": "string"}, "amount": {"type": "number"}},
    "required": ["order"],
}


def furnish(api, shop, model):
    """Gives a workspace the agent `support`, with the model `fast` and the tools `lookup` and `refund`."""
    api.post("/secrets", {"name": "shop-token", "value": SHOP_TOKEN, "hosts": [shop.host]})
    api.post("/secrets", {"name": "model-key", "value": MODEL_KEY, "hosts": [model.host]})
    tool = {"input_schema": ORDER, "auth": {"type": "bearer", "secret_id": "shop-token"}}
    provider = {
        "kind": "openai_compatible",
        "base_url": f"{model.url}/v1",
        "credential": {"secret_id": "model-key"},
    }
    api.apply(
        egress={"allow_private": [shop.host, model.host]},
        providers=[{"name": "local", **provider}],
        models=[
            {"name": "fast", "provider": "local", "model": "fast-1", "price": {"input": 1, "output": 10}}
        ],
        tools=[
            {
                "name": "lookup",
                "effect": "read",
                "http": {"method": "GET", "url": f"{shop.url}/orders/{{order}}"},
                **tool,
            },
            {
                "name": "refund",
                "http": {"url": f"{shop.url}/orders/{{order}}/refunds"},
                "price": {"call": "0.002"},
                **tool,
            },
        ],
        agents=[
            {
                "name": "support",
                "model": "fast",
                "instructions": "Be brief.",
                "tools": ["tool:http:lookup", "tool:http:refund"],
            }
        ],
    )


class Member(Api):
    def __init__(self, workspace, role, **user):
        self.email = f"{role}-{secrets.token_hex(4)}@example.com"
        self.user = create_user(self.email, PASSWORD, **user)
        with in_workspace(workspace.id):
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
    def __init__(self, url):
        self.url, self.name = url, f"w{secrets.token_hex(4)}"
        self.tenant = models.Tenant.objects.create(name=self.name)
        self.id = models.Workspace.objects.create(tenant=self.tenant, name=self.name).id
        self.owner = self.member("owner")

    def member(self, role, **user):
        return Member(self, role, **user)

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
