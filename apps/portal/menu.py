"""The look and the menu of /admin/."""

from functools import partial
from typing import Any

from django.apps import apps
from django.contrib import admin
from django.http import HttpRequest

_MENU = {
    "Decide": [
        ("Approvals", "approval", "approvals/approval"),
        ("Calls in doubt", "help", "ledger/callindoubt"),
        ("Host requests", "dns", "policy/hostrequest"),
        ("Holds", "front_hand", "policy/hold"),
    ],
    "Policy": [
        ("Rules", "gavel", "policy/rule"),
        ("Budgets", "savings", "policy/budget"),
        ("Limits", "speed", "policy/limit"),
        ("Egress", "shield", "egress/workspacelists"),
        ("Content safety", "privacy_tip", "policy/safety"),
        ("Release policy", "rocket_launch", "evals/releasepolicy"),
        ("Revisions", "difference", "policy/revision"),
    ],
    "Models and tools": [
        ("Secrets", "key", "secrets/secret"),
        ("Providers", "cloud", "llm/provider"),
        ("Models", "neurology", "llm/model"),
        ("Tools", "build", "tools/tool"),
        ("MCP servers", "hub", "tools/mcpserver"),
        ("Client tools", "terminal", "tools/clienttool"),
        ("Skills", "menu_book", "tools/skill"),
        ("Plugins", "extension", "tools/plugin"),
        ("Webhooks", "webhook", "notifications/webhook"),
    ],
    "People": [
        ("Members", "person", "tenancy/membership"),
        ("Groups", "group", "tenancy/group"),
        ("Invitations", "mail", "tenancy/invitation"),
        ("Service accounts", "smart_toy", "tenancy/serviceaccount"),
    ],
    "Provisioning": [
        ("SCIM tokens", "sync", "tenancy/scimtoken"),
        ("Provisioned people", "contacts", "tenancy/directoryuser"),
        ("Provisioned groups", "groups", "tenancy/directorygroup"),
    ],
    "Access": [
        ("Who can do what", "policy", "ledger/access"),
        ("Review access", "fact_check", "policy/accessreview"),
        ("Grants", "lock_open", "ledger/membergrant"),
        ("API keys", "vpn_key", "tenancy/apikey"),
        ("Sessions", "devices", "accounts/signin"),
        ("Sign-in policy", "passkey", "tenancy/signinpolicy"),
    ],
    "Ledger": [
        ("Runs", "timeline", "ledger/run"),
        ("Tool calls", "call_made", "ledger/toolcall"),
        ("Costs", "payments", "observe/costsum"),
        ("Statements", "receipt_long", "observe/statement"),
        ("Cost entries", "list", "ledger/costentry"),
        ("Audit", "history", "audit/auditevent"),
        ("SIEM streams", "stream", "oversight/siemstream"),
        ("Signed report", "contract", "oversight/signedreport"),
        ("Seal", "verified", "observe/log"),
        ("Retention", "auto_delete", "observe/retention"),
        ("Erasures", "ink_eraser", "observe/erasure"),
        ("Outbox", "outbox", "outbox/delivery"),
    ],
    "Tenant": [
        ("Tenant policy", "account_balance", "policy/tenantpolicy"),
        ("Tenants", "domain", "tenancy/tenant"),
        ("Workspaces", "workspaces", "tenancy/workspace"),
        ("Tenant SSO groups", "domain", "tenancy/tenantssogroups"),
    ],
    "Instance": [
        ("Accounts", "badge", "accounts/user"),
        ("All sessions", "devices", "accounts/instancesignin"),
        ("Account events", "history", "audit/accountevent"),
    ],
}
_TEAL = {
    "50": "#f0fdfa",
    "100": "#ccfbf1",
    "200": "#99f6e4",
    "300": "#5eead4",
    "400": "#2dd4bf",
    "500": "#14b8a6",
    "600": "#0f766e",
    "700": "#115e59",
    "800": "#134e4a",
    "900": "#0f3d3a",
    "950": "#042f2e",
}


def _is_shown(group: str, path: str, request: HttpRequest) -> bool:
    actor = request.actor  # type: ignore[attr-defined]
    section: Any = admin.site.get_model_admin(apps.get_model(path.replace("/", ".")))
    return bool(section.level.serves(actor.workspace) and (group != "Instance" or actor.is_instance_admin))


UNFOLD: dict[str, Any] = {
    "SITE_TITLE": "SOIT",
    "SITE_HEADER": "SOIT",
    "SITE_FAVICONS": [{"rel": "icon", "href": "/static/soit/icon.svg"}],
    "COLORS": {"primary": _TEAL},
    "STYLES": [
        "/static/soit/parts.css",
        "/static/soit/approvals.css",
        "/static/soit/frame.css",
        "/static/soit/admin.css",
    ],
    "SCRIPTS": [
        f"/static/soit/{name}.js" for name in ("theme", "frame", "time-zone", "copy", "fit", "forms")
    ],
    "SIDEBAR": {
        "navigation": [
            {"items": [{"title": "Overview", "icon": "home", "link": "/admin/"}]},
            *(
                {
                    "title": group,
                    "items": [
                        {
                            "title": title,
                            "icon": icon,
                            "link": f"/admin/{path}/",
                            "permission": partial(_is_shown, group, path),
                        }
                        for title, icon, path in items
                    ],
                }
                for group, items in _MENU.items()
            ),
        ]
    },
}
