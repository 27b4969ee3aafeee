"""CORS for the gateway. No entry point accepts a cookie, so a page always needs its own token."""

from django.conf import settings

from apps.core.errors import Code, SoitError
from apps.gateway.exchanges import RUN_ID, Exchange
from apps.ports.receipts import BUDGET_LEFT, COST

_EXPOSED = ", ".join(
    [
        RUN_ID,
        COST,
        BUDGET_LEFT,
        "X-Request-Id",
        "X-Soit-Ignored",
        "X-Should-Retry",
        "Retry-After",
        "WWW-Authenticate",
    ]
)


def admit(exchange: Exchange, *, refuses_others: bool) -> None:
    """Adds CORS headers for an allowed origin. Other origins get none, or a 403 with `refuses_others`."""
    if (origin := exchange.headers.get("Origin")) is None:
        return
    exchange.reply_headers["Vary"] = "Origin"
    if origin in settings.SOIT_ALLOWED_ORIGINS:
        exchange.reply_headers |= {
            "Access-Control-Allow-Origin": origin,
            "Access-Control-Expose-Headers": _EXPOSED,
        }
    elif refuses_others and not _is_own(origin, exchange):
        message = (
            "Pages of this origin may not call this address. The operator can add it to SOIT_ALLOWED_ORIGINS."
        )
        raise SoitError(Code.FORBIDDEN, message, {"field": "Origin"})


async def answer_preflight(exchange: Exchange) -> None:
    exchange.reply_headers |= {
        "Access-Control-Allow-Methods": "GET, POST, DELETE",
        "Access-Control-Allow-Headers": exchange.headers.get("Access-Control-Request-Headers", ""),
        "Access-Control-Max-Age": "600",
    }
    await exchange.answer(None, 204)


def _is_own(origin: str, exchange: Exchange) -> bool:
    host = exchange.request.get_host()
    return origin in (*settings.CSRF_TRUSTED_ORIGINS, f"http://{host}", f"https://{host}")
