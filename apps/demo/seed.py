"""Starts the demo's upstream server and points the first workspace at it, keeping users' changes."""

import time
from collections.abc import Callable
from importlib.resources import files
from typing import Any

from django.conf import settings
from django.db import transaction

from apps.core.data.text import map_text
from apps.core.data.yaml_files import read
from apps.core.errors import Code, SoitError
from apps.core.http.hosts import HostPattern
from apps.core.scope import in_workspace, unscoped
from apps.demo import server
from apps.demo.helpdesk import token_for
from apps.egress import services as egress
from apps.knowledge import documents
from apps.knowledge.definitions import KNOWLEDGE_BASES
from apps.llm.provider_definitions import PROVIDERS
from apps.manifests.apply import apply
from apps.manifests.sections import SECTIONS
from apps.secrets import services as secrets
from apps.secrets.models import Secret
from apps.secrets.resolver import scrub_all
from apps.tenancy.actors import Actor
from apps.tenancy.models import Membership
from apps.tenancy.roles import Role
from apps.tenancy.tenants import tenant_actor
from apps.tools.definitions import TOOLS
from apps.tools.mcp.definitions import MCP_SERVERS

SECRET_NAME = "helpdesk-token"
HANDBOOK = "handbook.md"


def start_demo(pause: Callable[[float], None] = time.sleep) -> Actor:
    """Returns the workspace's owner. The scripted model calls `pause` between its words."""
    with unscoped():
        owners = Membership.objects.filter(role=Role.OWNER, user__is_instance_admin=True)
        owner = owners.select_related("user", "workspace__tenant").order_by("id").first()
    if owner is None:
        raise SoitError(
            Code.CONFLICT, "The demo needs a workspace that an instance admin owns. Start without --demo."
        )
    actor, token = Actor(owner), token_for(settings.SECRET_KEY)
    with in_workspace(owner.workspace_id), transaction.atomic():
        secret = Secret.lookup(SECRET_NAME)
        old_host = (
            next((host for host in secret.hosts if host.startswith(f"{server.HOST}:")), "") if secret else ""
        )
        host = server.start(token, HostPattern.parse(old_host).port or 0 if old_host else 0, pause)
        if secret is None:
            _allow(actor, host, instead_of="")
            secrets.create_secret(actor, {"name": SECRET_NAME, "value": token, "hosts": [host]})
        elif old_host and host != old_host:
            _allow(actor, host, instead_of=old_host)
            secrets.change_secret(actor, secret, {"value": token, "hosts": [host]})
            _repoint(actor, old_host, host)
        elif old_host and scrub_all(token) == token:
            # The token comes from SOIT_SECRET_KEY, which has been rotated.
            secrets.change_secret(actor, secret, {"value": token, "hosts": secret.hosts})
    if secret is None:
        # After the commit, since it reads the helpdesk's MCP server.
        with in_workspace(owner.workspace_id):
            absent = _absent_definitions(host)
            apply(actor, absent)
            for base in absent[KNOWLEDGE_BASES.key]:
                handbook = files(__package__).joinpath(HANDBOOK).read_bytes()
                documents.add_file(actor, KNOWLEDGE_BASES.find(actor, base["name"]), HANDBOOK, handbook)
    return actor


def _allow(actor: Actor, host: str, *, instead_of: str) -> None:
    # On the tenant's list, so that the helpdesk stays reachable when a manifest replaces the workspace's.
    tenants = tenant_actor(actor, actor.workspace.tenant_id)
    with in_workspace(tenants.workspace.id):
        lists = egress.TENANT_EGRESS.describe()
        private = [entry for entry in lists["allow_private"] if entry != instead_of]
        egress.TENANT_EGRESS.replace(tenants, {**lists, "allow_private": [*private, host]})


def _absent_definitions(host: str) -> dict[str, Any]:
    manifest: dict[str, Any] = read(
        files(__package__).joinpath("workspace.yaml").read_bytes().replace(b"DEMO_HOST", host.encode())
    )
    for section in SECTIONS:
        manifest[section.key] = [
            item for item in manifest.get(section.key, []) if not section.model.lookup(item["name"])
        ]
    return manifest


def _repoint(actor: Actor, old_host: str, host: str) -> None:
    sections: list[Any] = [PROVIDERS, TOOLS, MCP_SERVERS]
    for section in sections:
        for row in section.declared(actor):
            moved = map_text(section.describe(row), lambda text: text.replace(f"//{old_host}/", f"//{host}/"))
            section.save(actor, moved, row)
