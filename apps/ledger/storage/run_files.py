"""Files that are kept with a run: what its caller attached, and what its tools answered.

A file's bytes are one `Content` of the run, so they are encrypted, backed up and erased as any other. Inputs
and outputs hold only the file's *reference*: its id, name, media type and size.
"""

import re
import secrets
import string
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict, TypeGuard

from django.db.models import Q, QuerySet

from apps.core.data.text import storable
from apps.ledger.models import Artifact, Content, Run
from apps.ledger.storage import content
from apps.tenancy.models import Scoped

UNKNOWN_TYPE = "application/octet-stream"
#: The pictures that browsers show and that models take.
PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
PDF = "application/pdf"
MAX_NAME = 255
#: The pinned key for the references of what the caller attached.
ATTACHMENTS = "attachments"

_ID = re.compile(r"file_[a-z]{24}")
_MEDIA_TYPE = re.compile(r"[a-z0-9][a-z0-9!#$&^_.+-]{0,60}/[a-z0-9][a-z0-9!#$&^_.+-]{0,126}")


class Reference(TypedDict):
    file_id: str
    name: str
    media_type: str
    size: int


def _new_id() -> str:
    # Only letters, so that content safety never takes an id for a number or a key.
    return "file_" + "".join(secrets.choice(string.ascii_lowercase) for _ in range(24))


@dataclass(frozen=True)
class File:
    name: str
    media_type: str
    data: bytes = field(repr=False)
    id: str = field(default_factory=_new_id)
    #: What `load_text` is to give, if the file was read before it was kept.
    found: dict[str, Any] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, name: str, media_type: str, data: bytes) -> "File":
        """A new file. The name and the type may be anyone's words, and are made fit to show and to send."""
        last = storable(name).replace("\\", "/").rpartition("/")[2]
        shown = "".join(filter(str.isprintable, " ".join(last.split())))[-MAX_NAME:]
        return cls(shown or "file", plain_type(media_type) or UNKNOWN_TYPE, data)

    @property
    def reference(self) -> Reference:
        return {"file_id": self.id, "name": self.name, "media_type": self.media_type, "size": len(self.data)}


def plain_type(media_type: str) -> str:
    """The media type in lower case and without parameters, or "" if it is not one."""
    plain = media_type.partition(";")[0].strip().lower()
    return plain if _MEDIA_TYPE.fullmatch(plain) else ""


def picture_type(data: bytes) -> str:
    """Which of `PICTURES` the data is, by its first bytes, or ""."""
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return "image/webp"
    starts = {
        "image/png": b"\x89PNG\r\n\x1a\n",
        "image/jpeg": b"\xff\xd8\xff",
        "image/gif": (b"GIF87a", b"GIF89a"),
    }
    return next((kind for kind, start in starts.items() if data.startswith(start)), "")  # type: ignore[arg-type]


def is_reference(value: Any) -> TypeGuard[Reference]:
    return (
        isinstance(value, dict)
        and all(isinstance(value.get(name), str) for name in ("file_id", "name", "media_type"))
        and isinstance(value.get("size"), int)
        and bool(_ID.fullmatch(value["file_id"]))
    )


def references_in(value: Any) -> list[Reference]:
    """The files that a value names at any depth, in order, each once."""
    return list({found["file_id"]: found for found in _walk(value)}.values())


def _walk(value: Any) -> Iterator[Reference]:
    if is_reference(value):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, dict | list):
                yield from _walk(item)


def keep(run: Run, files: Iterable[File], value: Any) -> list[Scoped]:
    """Returns the rows, not yet saved, of those of the files that `value` refers to.

    Each gets the name that it has there, since content safety may have changed that.
    """
    if not (files := list(files)):
        return []
    names = {found["file_id"]: found["name"] for found in references_in(value)}
    named = (replace(file, name=names[file.id]) for file in files if file.id in names)
    return [
        row
        for file in named
        for row in (
            *content.keep_apart(run, _as_stored(file), file.id),
            *(_rows_of_text(run, file.id, file.found) if file.found else ()),
        )
    ]


def load(run: Run, file_id: str) -> File | None:
    """The file, or None if the run's tree does not have it, as after an erasure."""
    if (stored := _read(run, file_id) if _ID.fullmatch(file_id) else None) is None:
        return None
    return File(stored["name"], stored["media_type"], b64decode(stored["content_base64"]), file_id)


def load_text(run: Run, file_id: str) -> dict[str, Any] | None:
    """What was read from the file for a model, if it has been."""
    return _read(run, f"{file_id}.text")


def save_text(run: Run, file_id: str, found: dict[str, Any]) -> None:
    """Keeps what was read from a file. If two workers do so, `load_text` always gives the first."""
    for row in _rows_of_text(run, file_id, found):
        row.save(force_insert=True)


def load_view(run: Run, file_id: str) -> dict[str, Any] | None:
    """How a model is shown the file, if that has been worked out. See `agents.file_readings`."""
    return _read(run, f"{file_id}.view")


def save_view(run: Run, file_id: str, view: dict[str, Any]) -> None:
    for row in content.keep_apart(run, {"view_of": file_id, **view}, f"{file_id}.view"):
        row.save(force_insert=True)


def copies_for(run: Run, source: Run, only: Iterable[Reference] | None = None) -> list[Scoped]:
    """The rows that give a retry or a replay its source's files, which retention may take sooner."""
    rows = _kept_in_tree(source)
    if only is not None:
        rows = rows.filter(
            artifact__name__in=[one["file_id"] + end for one in only for end in ("", ".text", ".view")]
        )
    return [
        copy
        for row in rows.iterator(1)
        if row.artifact
        for copy in content.keep_apart(run, content.read(row.run, row), row.artifact.name)
    ]


def _rows_of_text(run: Run, file_id: str, found: dict[str, Any]) -> list[Scoped]:
    return content.keep_apart(run, {"file_id": file_id, **found}, f"{file_id}.text")


def _as_stored(file: File) -> dict[str, Any]:
    # With its id, two files of the same bytes have different digests.
    return {**file.reference, "content_base64": b64encode(file.data).decode()}


def _read(run: Run, name: str) -> dict[str, Any] | None:
    row = _kept_in_tree(run).filter(artifact__name=name).first()
    return None if row is None else dict(content.read(row.run, row))


def _kept_in_tree(run: Run) -> QuerySet[Content]:
    """A reference can pass between a run and its children, and they are erased together."""
    root_id = run.root_id or run.id
    tree = Run.objects.filter(Q(id=root_id) | Q(root_id=root_id)).values("id")
    kept = Artifact.objects.filter(run__in=tree, content_type=Artifact.KEPT_FILE)
    return Content.objects.filter(artifact__in=kept).select_related("artifact", "run").order_by("id")
