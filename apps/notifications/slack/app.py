"""What SOIT and a Slack app agree on: the app's manifest, and the signature of its requests."""

import hmac
import re
import time
from collections.abc import Mapping
from typing import Any

from django.conf import settings

from apps.notifications.models import Webhook
from apps.secrets import store
from apps.secrets.models import Secret

#: The same for every workspace, so that the app can be made before its webhook.
ACTIONS_PATH = "/api/v1/slack/actions"
HEADERS = ("X-Slack-Request-Timestamp", "X-Slack-Signature")
TOLERANCE_SECONDS = 300


def manifest() -> dict[str, Any]:
    return {
        "display_information": {"name": "SOIT", "description": "Approve or reject what agents ask to do."},
        "features": {"bot_user": {"display_name": "soit"}},
        "oauth_config": {"scopes": {"bot": ["chat:write"]}},
        "settings": {
            "interactivity": {"is_enabled": True, "request_url": settings.SOIT_PUBLIC_URL + ACTIONS_PATH},
            "org_deploy_enabled": False,
            "socket_mode_enabled": False,
            "token_rotation_enabled": False,
        },
    }


def signature(secret: str, timestamp: str, body: bytes) -> str:
    return "v0=" + hmac.new(secret.encode(), f"v0:{timestamp}:".encode() + body, "sha256").hexdigest()


def is_signed(secret: str, headers: Mapping[str, str], body: bytes) -> bool:
    timestamp, given = (headers.get(name, "") for name in HEADERS)
    if not re.fullmatch("[0-9]{1,12}", timestamp) or abs(time.time() - int(timestamp)) > TOLERANCE_SECONDS:
        return False
    return hmac.compare_digest(given.encode(), signature(secret, timestamp, body).encode())


def signing_secret_of(webhook: Webhook) -> str:
    return store.read(Secret.find(webhook.signing_secret_id or ""))


def fingerprint(secret: str) -> str:
    """Stands for an app in a link, so that whoever sets another signing secret inherits nobody's link."""
    return hmac.new(secret.encode(), b"soit: slack link", "sha256").hexdigest()
