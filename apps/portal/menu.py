"""The admin's menu: its areas, one for each job, and the pages in each."""

from dataclasses import dataclass
from typing import Any

from django.apps import apps
from django.contrib import admin

from apps.portal.base import InstanceAdmin
from apps.tenancy.actors import Actor


@dataclass(frozen=True)
class Area:
    title: str
    icon: str
    #: Each page's title, and the model that its section is registered for.
    pages: dict[str, str]


#: One area is open at a time. With eight pages at most in each, the menu fits a window of 800 pixels.
AREAS = [
    Area(
        "Decisions",
        "approval",
        {
            "Approvals": "approvals.approval",
            "Calls in doubt": "ledger.callindoubt",
            "Host requests": "policy.hostrequest",
            "Holds": "policy.hold",
        },
    ),
    Area(
        "Policy",
        "gavel",
        {
            "Rules": "policy.rule",
            "Limits": "policy.limit",
            "Egress": "egress.workspacelists",
            "Content safety": "policy.safety",
            "Release policy": "evals.releasepolicy",
            "Tenant policy": "policy.tenantpolicy",
            "Revisions": "policy.revision",
        },
    ),
    Area(
        "Spending",
        "payments",
        {
            "Costs": "observe.costsum",
            "Budgets": "policy.budget",
            "Statements": "observe.statement",
            "Cost entries": "ledger.costentry",
        },
    ),
    Area(
        "Models and tools",
        "build",
        {
            "Providers": "llm.provider",
            "Models": "llm.model",
            "Tools": "tools.tool",
            "MCP servers": "tools.mcpserver",
            "Client tools": "tools.clienttool",
            "Skills": "tools.skill",
            "Plugins": "tools.plugin",
            "Secrets": "secrets.secret",
        },
    ),
    Area(
        "People",
        "group",
        {
            "Members": "tenancy.membership",
            "Groups": "tenancy.group",
            "Invitations": "tenancy.invitation",
            "Service accounts": "tenancy.serviceaccount",
            "Provisioned people": "tenancy.directoryuser",
            "Provisioned groups": "tenancy.directorygroup",
            "SCIM tokens": "tenancy.scimtoken",
        },
    ),
    Area(
        "Access",
        "key",
        {
            "Who can do what": "ledger.access",
            "Review access": "policy.accessreview",
            "Grants": "ledger.membergrant",
            "API keys": "tenancy.apikey",
            "Sessions": "accounts.signin",
            "Sign-in policy": "tenancy.signinpolicy",
            "Tenant SSO groups": "tenancy.tenantssogroups",
        },
    ),
    Area(
        "Records",
        "history",
        {
            "Audit": "audit.auditevent",
            "Runs": "ledger.run",
            "Tool calls": "ledger.toolcall",
            "Signed report": "oversight.signedreport",
            "Seal": "observe.log",
            "Retention": "observe.retention",
            "Erasures": "observe.erasure",
        },
    ),
    Area(
        "Settings",
        "settings",
        {
            "Workspaces": "tenancy.workspace",
            "Tenants": "tenancy.tenant",
            "Webhooks": "notifications.webhook",
            "SIEM streams": "oversight.siemstream",
            "Outbox": "outbox.delivery",
        },
    ),
    Area(
        "Instance",
        "dns",
        {
            "Accounts": "accounts.user",
            "All sessions": "accounts.instancesignin",
            "Account events": "audit.accountevent",
        },
    ),
]

#: What else people call a page, for the search.
OTHER_NAMES = {
    "Holds": "kill switch emergency stop",
    "Content safety": "guardrails pii dlp",
    "Egress": "allowlist firewall",
    "Limits": "rate quota",
    "Costs": "usage billing",
    "Models": "llm",
    "Secrets": "credentials vault",
    "Members": "users roles",
    "Invitations": "invite",
    "Grants": "permissions",
    "Sign-in policy": "sso mfa 2fa login",
    "Audit": "log trail",
    "Erasures": "gdpr",
    "Webhooks": "slack",
}


def groups(actor: Actor, path: str) -> list[dict[str, Any]]:
    """Builds the menu of the pages that the actor may open. `path` is the current page's."""
    overview = {"title": "Overview", "icon": "home", "link": "/admin/", "active": path == "/admin/"}
    every: list[dict[str, Any]] = [{"items": [overview]}]
    for area in AREAS:
        if items := _items(area, actor, path):
            is_open = any(item["active"] for item in items)
            every.append({"title": area.title, "icon": area.icon, "items": items, "is_open": is_open})
    return every


def _items(area: Area, actor: Actor, path: str) -> list[dict[str, Any]]:
    items = []
    for title, model in area.pages.items():
        section: Any = admin.site.get_model_admin(apps.get_model(model))
        if section.level.serves(actor.workspace) and (
            actor.is_instance_admin or not isinstance(section, InstanceAdmin)
        ):
            link = f"/admin/{model.replace('.', '/')}/"
            items.append({"title": title, "link": link, "active": path.startswith(link), "section": section})
    return items
