"""The parts in which a run's kept pictures and PDFs go to a model, and the choice of what each model gets.

They are the chat format's parts, with more under `KEPT`. Content safety screens that as any other text.
"""

from collections.abc import Iterator

from apps.core.data.canonical import digest
from apps.core.errors import Invalid
from apps.llm.providers import ProviderKind
from apps.llm.request_fields import Object

KEPT = "soit_file"


def picture(name: str, url: str, *, is_required: bool) -> Object:
    """`is_required` makes it an error to ask a model that cannot see it."""
    note = "[This picture was left out, because you cannot see pictures.]"
    kept = {"text": note, **({"required_as": name} if is_required else {})}
    return {"type": "image_url", "image_url": {"url": url}, KEPT: kept}


def pdf(url: str, *, text: str, pages: int) -> Object:
    # Providers restrict a file's name in different ways, so the text before the part has the real one.
    kept = {"text": text, "pages": pages, "signature": digest(text)}
    return {"type": "file", "file": {"filename": "document.pdf", "file_data": url}, KEPT: kept}


def require_usable(provider: ProviderKind, request: Object) -> None:
    for part in _kept_parts(request):
        if "required_as" in part[KEPT] and not _takes(provider, part):
            message = (
                f"{provider.model.name} does not take pictures, so it cannot be shown "
                f"{part[KEPT]['required_as']}. Attach the text, or use an agent whose model takes pictures."
            )
            raise Invalid({"attachments": message})


def choose(provider: ProviderKind, request: Object) -> None:
    """Leaves each part as the file if the model takes that, and otherwise makes it text."""
    for part in _kept_parts(request):
        is_taken, kept = _takes(provider, part), part.pop(KEPT)
        if not is_taken:
            del part[part["type"]]
            part |= {"type": "text", "text": kept["text"]}


def _takes(provider: ProviderKind, part: Object) -> bool:
    if part["type"] == "image_url":
        return not provider.listing.lacks("vision")
    kept = part[KEPT]
    # What content safety took out of the text is still in the PDF.
    was_redacted = kept["signature"] != digest(kept["text"])
    return provider.takes_documents and not provider.listing.lacks("pdf_input") and not was_redacted


def _kept_parts(request: Object) -> Iterator[Object]:
    for message in request["messages"]:
        if isinstance(message.get("content"), list):
            yield from (part for part in message["content"] if KEPT in part)
