"""The settings of Unfold, the admin's theme."""

from typing import Any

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
        "/static/soit/governing.css",
    ],
    "SCRIPTS": [
        f"/static/soit/{name}.js" for name in ("theme", "frame", "time-zone", "copy", "fit", "forms")
    ],
}
