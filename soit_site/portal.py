"""The look and the menu of /admin/."""

from typing import Any

from django.http import HttpRequest

_MENU = {
    "Govern": [
        ("Secrets", "key", "secrets/secret"),
        ("Egress", "shield", "egress/workspacelists"),
        ("Providers", "cloud", "llm/provider"),
        ("Models", "neurology", "llm/model"),
        ("Tools", "build", "tools/tool"),
        ("Tenant egress", "domain", "egress/tenantlists"),
    ],
    "People": [("Members", "group", "tenancy/membership"), ("Invitations", "mail", "tenancy/invitation")],
    "Ledger": [
        ("In doubt", "help", "ledger/callindoubt"),
        ("Runs", "timeline", "ledger/run"),
        ("Tool calls", "call_made", "ledger/toolcall"),
        ("Costs", "payments", "ledger/costentry"),
        ("Audit", "history", "audit/auditevent"),
        ("Outbox", "outbox", "outbox/delivery"),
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


def _workspace(request: HttpRequest) -> str:
    return f"Admin · {request.actor.workspace}"  # type: ignore[attr-defined]


UNFOLD: dict[str, Any] = {
    "SITE_TITLE": "SOIT",
    "SITE_HEADER": "SOIT",
    "SITE_SUBHEADER": _workspace,
    "SITE_SYMBOL": "verified_user",
    "SITE_FAVICONS": [{"rel": "icon", "href": "/static/soit/icon.svg"}],
    "COLORS": {"primary": _TEAL},
    "STYLES": ["/static/soit/parts.css"],
    "SCRIPTS": ["/static/soit/forms.js"],
    "SIDEBAR": {
        "navigation": [
            {
                "items": [
                    {"title": "Overview", "icon": "home", "link": "/admin/"},
                    {"title": "Console", "icon": "forum", "link": "/console/"},
                ]
            },
            *(
                {
                    "title": group,
                    "items": [
                        {"title": title, "icon": icon, "link": f"/admin/{path}/"}
                        for title, icon, path in items
                    ],
                }
                for group, items in _MENU.items()
            ),
        ]
    },
}
