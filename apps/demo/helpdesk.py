"""A small helpdesk that stands in for a company's own system. It keeps its tickets in memory."""

import hmac
import re
from typing import Any

from apps.demo import articles

_TICKETS = [
    (101, "Parcel arrived damaged", "open", "high"),
    (102, "Invoice shows the wrong address", "open", "normal"),
    (103, "Cannot reset my password", "solved", "low"),
]
_TICKET_PATH = re.compile(r"/tickets/([0-9]{1,9})(?:/(notes|links))?")


def token_for(secret_key: str) -> str:
    """The helpdesk's credential: different on each instance, and the same after a restart."""
    return "hd_" + hmac.new(secret_key.encode(), b"demo helpdesk", "sha256").hexdigest()[:32]


class Helpdesk:
    def __init__(self, token: str) -> None:
        self._authorization = f"Bearer {token}"
        self._tickets: dict[int, dict[str, Any]] = {
            number: {
                "id": number,
                "subject": subject,
                "status": status,
                "priority": priority,
                "notes": [],
                "links": [],
            }
            for number, subject, status, priority in _TICKETS
        }

    def answer(self, method: str, path: str, authorization: str, body: Any) -> tuple[int, Any]:
        if not hmac.compare_digest(authorization.encode(), self._authorization.encode()):
            return 401, {"error": "The token is wrong."}
        if (method, path) == ("POST", "/mcp"):
            return 200, articles.answer(body)
        if (method, path) == ("GET", "/account"):
            # Echoes the credential on purpose, as a careless real service might.
            return 200, {"account": "Sample helpdesk", "signed_in_with": authorization}
        if (method, path) == ("GET", "/tickets"):
            return 200, {"tickets": list(self._tickets.values())}
        match = _TICKET_PATH.fullmatch(path)
        if match is None or (ticket := self._tickets.get(int(match[1]))) is None:
            return 404, {"error": "There is no such ticket."}
        if method == "POST" and match[2] and isinstance(body, dict):
            ticket[match[2]].append(body.get("text") or body.get("url"))
            if "timeout" in str(body.get("text")).lower():
                # The note is saved but the caller sees an error, which puts the call in doubt.
                return 504, {"error": "The gateway timed out."}
            return 201, ticket
        return 200, ticket
