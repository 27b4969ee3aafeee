"""Standard Webhooks signatures, for outgoing and incoming webhooks."""

import base64
import hmac

HEADERS = ("webhook-id", "webhook-timestamp", "webhook-signature")
NOT_BASE64 = "The signing secret starts with whsec_, and the rest is not base64."


def sign(secret: str, delivery_id: str, timestamp: str, body: bytes) -> str:
    """Raises `ValueError` for a secret that cannot be read."""
    key = base64.b64decode(secret[6:] + "==") if secret.startswith("whsec_") else secret.encode()
    if not key:
        raise ValueError(NOT_BASE64)
    digest = hmac.digest(key, f"{delivery_id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"
