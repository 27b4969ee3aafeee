"""The parts in which a run's kept pictures and PDFs go to a model, and the choice of what each model gets.

They are the chat format's parts, with more under `KEPT`. Content safety screens that as any other text.
"""

from collections.abc import Callable, Iterator

from apps.core.data.canonical import digest
from apps.core.errors import Code, SoitError
from apps.llm.attachments import KEPT
from apps.llm.providers import ProviderKind
from apps.llm.request_fields import Object
from apps.llm.upstream.base import Api

_NOT_SHOWN = "[the bytes of the file]"


def picture(url: str, *, required_as: str) -> Object:
    """With `required_as`, the file's name, it is an error to ask a model that cannot see it."""
    kept = {
        "text": "[This picture was left out, because you cannot see pictures.]",
        "required_as": required_as,
    }
    return {"type": "image_url", "image_url": {"url": url}, KEPT: kept}


def pdf(url: str, *, text: str, pages: int, required_as: str) -> Object:
    """`text` is empty for a scan. Only then does `required_as` count."""
    kept = {"text": text or "[This PDF was left out, because it has only pictures.]", "pages": pages}
    kept |= {"required_as": "" if text else required_as, "signature": digest(text) if text else ""}
    # Providers restrict a file's name in different ways, so the text before the part has the real one.
    return {"type": "file", "file": {"filename": "document.pdf", "file_data": url}, KEPT: kept}


def require_usable(provider: ProviderKind, api: type[Api], request: Object) -> None:
    for part in _replaced(provider, api, request):
        if not (name := part[KEPT]["required_as"]):
            continue
        model = provider.model.name
        message = (
            f"The model {model} does not take pictures, so it cannot be shown {name}. Send its text instead, "
            "or use an agent whose model takes pictures."
            if part["type"] == "image_url"
            else f"{name} is a PDF with no text, such as a scan, and the model {model} cannot be shown it. "
            "Attach its pages as pictures, or a copy that has text."
        )
        raise SoitError(Code.VALIDATION_ERROR, message, {"field": "attachments"})


def as_sent(provider: ProviderKind, api: type[Api], request: Object) -> Object:
    """The request with each kept file as itself if the model takes that, and otherwise as text."""
    replaced = set(map(id, _replaced(provider, api, request)))

    def sent(part: Object) -> Object:
        if id(part) in replaced:
            return {"type": "text", "text": part[KEPT]["text"]}
        return {name: value for name, value in part.items() if name != KEPT}

    return {**request, "messages": _with_parts(request["messages"], lambda part: [sent(part)])}


def for_reading(messages: list[Object]) -> list[Object]:
    """The messages without the bytes of their kept files. A PDF's text follows it."""

    def shown(part: Object) -> list[Object]:
        if KEPT not in part:
            return [part]
        if part["type"] == "image_url":
            return [{"type": "image_url", "image_url": {"url": _NOT_SHOWN}}]
        file = {"type": "file", "file": {**part["file"], "file_data": _NOT_SHOWN}}
        return [file, {"type": "text", "text": part[KEPT]["text"]}] if part[KEPT]["signature"] else [file]

    return _with_parts(messages, shown)


def _with_parts(messages: list[Object], change: Callable[[Object], list[Object]]) -> list[Object]:
    return [
        {**one, "content": [new for part in one["content"] for new in change(part)]}
        if isinstance(one["content"], list)
        else one
        for one in messages
    ]


def _replaced(provider: ProviderKind, api: type[Api], request: Object) -> Iterator[Object]:
    """Yields the kept files that this model cannot be sent, from the newest."""
    takes_pdfs = provider.takes_documents and not provider.listing.lacks("pdf_input")
    documents: set[str] = set()
    for message in reversed(request["messages"]):
        for part in reversed(message["content"]) if isinstance(message["content"], list) else ():
            if KEPT not in part:
                continue
            if part["type"] == "image_url":
                is_taken = not provider.listing.lacks("vision")
            else:
                kept, url = part[KEPT], part["file"]["file_data"]
                # What content safety took out of the text is still in the PDF.
                was_redacted = kept["signature"] not in ("", digest(kept["text"]))
                if is_taken := takes_pdfs and not was_redacted and api.takes_document(url, beside=documents):
                    documents.add(url)
            if not is_taken:
                yield part
