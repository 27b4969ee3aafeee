"""Finds the documents in a folder, and compares them with a knowledge base's."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from apps.knowledge.names import MAX_NAME, as_stored
from apps.knowledge.parsing.formats import FORMATS
from soit_site.cli.output import Problem, note

Document = dict[str, Any]


@dataclass
class Folder:
    #: What its documents have as `folder`. It is not the whole path, which differs between machines.
    label: str
    #: What its documents' names start with.
    prefix: str
    #: Paths, by their documents' names.
    files: dict[str, str] = field(default_factory=dict)
    #: The names of files that are there but are not read, and of linked folders.
    skipped: set[str] = field(default_factory=set)

    def has(self, name: str) -> bool:
        parts = name.split("/")
        above = ("/".join(parts[:length]) for length in range(1, len(parts) + 1))
        return name in self.files or not self.skipped.isdisjoint(above)


@dataclass
class Plan:
    #: By name, the metadata and readers that go with each file. Only a moved file has any.
    uploads: dict[str, dict[str, Any]] = field(default_factory=dict)
    new: list[str] = field(default_factory=list)
    #: A new file's name, and that of the document which had the same content or, failing that, file name.
    moved: dict[str, str] = field(default_factory=dict)
    unchanged: list[Document] = field(default_factory=list)
    gone: list[Document] = field(default_factory=list)
    #: Documents that were added another way: those that a file replaces, and those that stay.
    overwritten: list[Document] = field(default_factory=list)
    others: list[Document] = field(default_factory=list)


def name_for(path: str) -> str:
    return as_stored(os.fsencode(path).decode(errors="backslashreplace"))


def require_distinct(names: Iterable[str]) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise Problem(f"Two files would be named {twice[0]}. Rename one, or add the folder that holds both.")


def read(source: str, prefix: str) -> Folder:
    """Lists a folder. Raises if a part of it cannot be listed, since that part would seem to be gone."""
    own_name = Path(os.path.normpath(Path(source).absolute())).name or "/"
    folder, found = Folder(name_for(prefix + own_name)[-MAX_NAME:].strip(), name_for(prefix)), []
    for parent, folders, names in os.walk(source, onerror=_raise_unreadable):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        links = [name for name in folders if Path(parent, name).is_symlink()]
        # Office keeps a file that begins with ~$ beside each one that is open.
        for path in (
            Path(parent, name) for name in sorted(names + links) if not name.startswith((".", "~$"))
        ):
            name = name_for(prefix + path.relative_to(source).as_posix())
            if reason := _reason_to_skip(path):
                folder.skipped.add(name)
                note(f"Skipped {path}: {reason}")
            else:
                found.append((name, str(path)))
    require_distinct(name for name, _ in found)
    folder.files = dict(found)
    return folder


def compare(folder: Folder, documents: list[Document], *, remove_others: bool = False) -> Plan:
    """What makes the base match the folder. `documents` are all of the base's, under any prefix."""
    # Two may share a name, if one was hidden from whoever added the other. This folder's then comes last.
    documents = sorted(documents, key=lambda one: (one["name"], one["folder"] == folder.label))
    plan, by_name = Plan(), {document["name"]: document for document in documents}
    by_digest: dict[str | None, list[Document]] = {}
    for document in documents:
        name = document["name"]
        if document["sha256"]:
            by_digest.setdefault(document["sha256"], []).append(document)
        if name.startswith(folder.prefix) and not folder.has(name):
            is_ours = remove_others or document["folder"] == folder.label
            (plan.gone if is_ours else plan.others).append(document)
    gone = {one["name"] for one in plan.gone}
    restricted_by_leaf = {_leaf(one["name"]): one for one in plan.gone if one["readers"]}
    for name, path in folder.files.items():
        present, digest = by_name.get(name), _digest(path)
        is_same = present is not None and present["sha256"] == digest and not present["url"]
        if present and is_same and (present["status"], present["folder"]) == ("ready", folder.label):
            plan.unchanged.append(present)
            continue
        plan.uploads[name] = {}
        if not present:
            plan.new.append(name)
        elif digest and not is_same and present["folder"] != folder.label:
            plan.overwritten.append(present)
        # Having the content is enough: the old name may be in use again, or under another prefix.
        before = max(
            (one for one in by_digest.get(digest, ()) if one["name"] in gone or not is_same),
            key=lambda one: (one["name"] in gone, _leaf(one["name"]) == _leaf(name), bool(one["readers"])),
            default=None if present else restricted_by_leaf.get(_leaf(name)),
        )
        if before:
            plan.moved[name], plan.uploads[name] = before["name"], _carried(before, present)
    return plan


def _carried(before: Document, present: Document | None) -> dict[str, Any]:
    """What a moved file takes along, so that renaming it does not open it to everyone."""
    return {
        key: before[key] for key in ("metadata", "readers") if before[key] and not (present and present[key])
    }


def _leaf(name: str) -> str:
    return name.rpartition("/")[2]


def _digest(path: str) -> str | None:
    """None if the file cannot be read, which its upload then reports."""
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def _reason_to_skip(path: Path) -> str:
    try:
        if path.is_dir():
            return "it is a link to a folder. Add that folder by itself."
        if path.suffix.lower() not in FORMATS:
            return "it is not named as a document. To try it, name it by itself."
        return "" if path.is_file() else "it is a broken link, or not a file."
    except OSError as error:
        _raise_unreadable(error)


def _raise_unreadable(error: OSError) -> NoReturn:
    raise Problem(f"{error.filename} cannot be read: {error.strerror}.")
