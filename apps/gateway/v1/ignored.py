"""Tells a client of /v1 which parts of its request had no effect."""

from collections.abc import Collection, Iterable
from urllib.parse import quote

from apps.gateway.exchanges import Exchange

HEADER = "X-Soit-Ignored"
MOST_NAMES = 50

#: Providers act on these. A call is made with the provider's own account and settings, so none is sent.
_PROVIDERS_HEADERS = ("openai-organization", "openai-project", "openai-beta")


def note(exchange: Exchange, names: Iterable[str]) -> None:
    exchange.ignored.update(names)
    show(exchange)


def note_envelope(exchange: Exchange, parameters: Collection[str]) -> None:
    """Notes the headers meant for a provider, and the query's parameters other than `parameters`."""
    query = exchange.request.GET if exchange.scope["query_string"] else ()
    unknown = [name for name in query if name not in parameters]
    note(exchange, [*unknown, *filter(exchange.headers.get, _PROVIDERS_HEADERS)])


def show(exchange: Exchange, left_out: Iterable[str] = ()) -> None:
    """Sets the header. `left_out` is what the latest attempt left out, which the next may send."""
    names = sorted({quote(name[:64].lower(), errors="replace") for name in (*exchange.ignored, *left_out)})
    if len(names) > MOST_NAMES:
        names[MOST_NAMES:] = [f"+{len(names) - MOST_NAMES}"]
    exchange.reply_headers.pop(HEADER, None)
    if names:
        exchange.reply_headers[HEADER] = ", ".join(names)
