"""Slack's messages, in Block Kit. No I/O.

Whatever a user, a model or a tool wrote goes in `rich_text` elements, which Slack never reads as markup.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from apps.core.data.text import as_utc, clip
from apps.notifications.arguments import NOT_ALL_SHOWN
from apps.notifications.messages import Message

Block = dict[str, Any]

APPROVE, REJECT = "approve", "reject"
_MOST_LINE_BYTES, _MOST_NEEDS = 400, 5


@dataclass(frozen=True)
class Question:
    """What a pending request's message has beside the notification's text."""

    #: Comes back with a click.
    button_value: str
    #: A sentence for each rule, which says whom it needs.
    needs: Sequence[str]
    expires_at: datetime
    is_untrusted: bool


def news(message: Message, checkpoint: str = "") -> dict[str, Any]:
    """A notification with no buttons."""
    kept = f"\n```\n{checkpoint}```" if checkpoint else ""
    body = {"text": f"{_escaped(_headline(message))}. <{message.url}|Open>{kept}"}
    return {**body, "blocks": _about(message)} if message.arguments.values else body


def request(message: Message, question: Question) -> dict[str, Any]:
    approve = _button("Approve", APPROVE, question, style="primary")
    if not message.arguments.is_complete:
        approve["confirm"] = {
            "title": _plain("Approve without seeing it all?"),
            "text": _plain(NOT_ALL_SHOWN),
            "confirm": _plain("Approve"),
            "deny": _plain("Cancel"),
        }
    notes = list(question.needs[:_MOST_NEEDS])
    if question.is_untrusted:
        notes.append("This run has read text from an untrusted source, which may have steered it.")
    when = question.expires_at
    deadline = f"Decide by <!date^{int(when.timestamp())}^{{date_short_pretty}} {{time}}|{as_utc(when)}>"
    blocks = [
        *_about(message, notes),
        {"type": "actions", "elements": [approve, _button("Reject", REJECT, question, style="danger")]},
        {"type": "context", "elements": [{"type": "mrkdwn", "text": deadline, "verbatim": True}]},
    ]
    return {"text": _escaped(_headline(message)), "blocks": blocks}


def closed(message: Message, outcome: str) -> dict[str, Any]:
    """Takes a request's place. It has no arguments, so Slack keeps no copy for an erasure to miss."""
    lines = [
        [_text(outcome, bold=True)],
        [_text(_headline(message))],
        [_link(message.url, "Open the request")],
    ]
    return {"text": _escaped(f"{outcome} {_headline(message)}"), "blocks": [_rich_text(lines)]}


def reply(text: str, link: str = "") -> dict[str, Any]:
    """For the one person who clicked."""
    lines = [[_text(text)], *([[_link(link, "Link my account")]] if link else [])]
    return {"text": _escaped(clip(text, _MOST_LINE_BYTES)), "blocks": [_rich_text(lines)]}


def _about(message: Message, notes: Sequence[str] = ()) -> list[Block]:
    shown = message.arguments
    values = [[_text(f"{one.label}: ", bold=True), _text(one.value, code=True)] for one in shown.values]
    last = [_link(message.url, "Open the request")]
    if not shown.is_complete:
        last.insert(0, _text("This message does not show all that is asked. ", italic=True))
    groups = [[[_text(_headline(message), bold=True)]], values, [*([_text(note)] for note in notes), last]]
    return [_rich_text(lines) for lines in groups if lines]


def _headline(message: Message) -> str:
    return f"[{message.workspace}] {message.text}"


def _rich_text(lines: Sequence[list[Block]]) -> Block:
    return {
        "type": "rich_text",
        "elements": [{"type": "rich_text_section", "elements": one} for one in lines],
    }


def _text(text: str, **style: bool) -> Block:
    return {"type": "text", "text": clip(text, _MOST_LINE_BYTES), **({"style": style} if style else {})}


def _link(url: str, text: str) -> Block:
    return {"type": "link", "url": url, "text": text}


def _plain(text: str) -> Block:
    return {"type": "plain_text", "text": text}


def _button(label: str, action: str, question: Question, *, style: str) -> Block:
    value = question.button_value
    return {"type": "button", "text": _plain(label), "action_id": action, "value": value, "style": style}


def _escaped(text: str) -> str:
    """Slack would read <…> as a link or a mention."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
