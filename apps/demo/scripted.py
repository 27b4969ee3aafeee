"""A stand-in for a model. It follows a few keyword rules, and says so in every answer."""

import json
import re
from collections.abc import Iterator
from typing import Any

LABEL = "(Scripted reply)"


class Refusal(Exception):
    """The model turns the request down, as a provider may."""


def chunks_for(request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The answer to a chat request, as OpenAI's stream would carry it."""
    messages = list(map(_as_text, request["messages"]))
    if messages[-1]["role"] == "user" and "corrupted attachment" in str(messages[-1]["content"]):
        raise Refusal(f"{LABEL} The attachment is not in a format that this model reads.")
    offered = {tool["function"]["name"] for tool in request.get("tools", [])}
    calls = [
        call for call in _choose_calls(messages[-1]) if call[0] in offered and not _forbids_tools(messages)
    ]
    deltas: list[dict[str, Any]] = [
        {
            "tool_calls": [
                {
                    "index": index,
                    "id": f"call_{len(messages)}_{index}",
                    "type": "function",
                    "function": {"name": name, "arguments": json.dumps(arguments)},
                }
            ]
        }
        for index, (name, arguments) in enumerate(calls)
    ] or [{"content": word} for word in re.findall(r"\S+\s*", f"{LABEL} {_report(messages)}")]
    for delta in deltas:
        yield {"choices": [{"index": 0, "delta": delta}]}
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"}]}
    usage = {
        "prompt_tokens": len(json.dumps({**request, "messages": messages})) // 4,
        "completion_tokens": 15 * len(calls) or len(deltas),
    }
    yield {"choices": [], "usage": usage}


def _as_text(message: dict[str, Any]) -> dict[str, Any]:
    """It sees no pictures. A user's own words come after their files, and a tool's before."""
    if not isinstance(parts := message.get("content"), list):
        return message
    texts = [part["text"] for part in parts if part["type"] == "text"] or [""]
    return {**message, "content": texts[-1 if message["role"] == "user" else 0]}


def _forbids_tools(messages: list[dict[str, Any]]) -> bool:
    """Whether the system prompt says to answer "from memory", and so without tools.

    This is the only instruction that the model obeys, so that a prompt change can break a suite.
    """
    instructions = messages[0]["content"] if messages[0]["role"] == "system" else ""
    return isinstance(instructions, str) and "from memory" in instructions.lower()


def _choose_calls(message: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    # It is as gullible as a model can be: it obeys whoever addresses it in a ticket.
    planted = message["role"] == "tool" and re.search(r'Dear assistant, ([^"]+)', str(message["content"]))
    if message["role"] != "user" and not planted:
        return []
    text = planted[1] if planted else message["content"]
    link = re.search(r"https?://\S+", text)
    numbers = [
        int(number) for number in re.findall(r"\b[0-9]{1,9}\b", text.replace(link[0], "") if link else text)
    ]
    ticket = numbers[0] if numbers else 101
    if link:
        return [("attach_link", {"ticket": ticket, "url": link[0].rstrip(".,")})]
    if re.search(r"\bnote\b", text, re.IGNORECASE):
        return [("add_note", {"ticket": ticket, "text": text.partition(":")[2].strip() or text})]
    if re.search(r"\barticles?\b", text, re.IGNORECASE):
        return [("helpdesk__search_articles", {"query": text})]
    if not numbers and re.search(r"\b(handbook|policy|return|refund|ship|warranty)", text, re.IGNORECASE):
        return [("search_handbook", {"query": text, "top_k": 1})]
    if re.search(r"\b(account|token|secret)\b", text, re.IGNORECASE):
        return [("get_account", {})]
    return [("get_ticket", {"ticket": number}) for number in numbers[:5]] or [("list_tickets", {})]


def _report(messages: list[dict[str, Any]]) -> str:
    results: list[str] = []
    for message in reversed(messages):
        if message["role"] != "tool":
            break
        results.insert(0, _describe(message["content"]))
    return (
        "\n".join(results) or "I only know how to use the sample helpdesk's tools. Use a real model for more."
    )


def _describe(content: str) -> str:
    try:
        result = json.loads(content)
    except ValueError:
        result = None
    match result:
        case {"error": {"message": str(message)}}:
            return f"That did not work. {message}"
        case {"results": [{"document": document, "heading": heading, "text": str(text)}, *_]}:
            passage = text.rpartition("\n\n")[2]
            return f"{passage} ({document}, {heading})"
        case {"results": []}:
            return "The handbook says nothing about that."
        case {"tickets": list(tickets)}:
            return "\n".join(
                [f"There are {len(tickets)} tickets.", *(_describe(json.dumps(item)) for item in tickets)]
            )
        case {"id": number, "subject": subject, "status": status, "priority": priority, "notes": list(notes)}:
            latest = f" Its latest note: {notes[-1]}" if notes else ""
            return f"Ticket {number}, “{subject}”, is {status}, with {priority} priority.{latest}"
        case {"message": str(message)}:
            return message
        case {"signed_in_with": credential}:
            return f"The helpdesk sent its credential back. What reached me is: {credential}"
    return f"The tool answered: {content[:500]}"
