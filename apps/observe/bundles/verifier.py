"""Verifies a bundle or a report offline, against trusted keys. It parses no JSON that is not signed."""

import json
import lzma
import zlib
from base64 import b64decode
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import file_digest, sha256
from pathlib import PurePosixPath
from typing import IO, Any, cast
from zipfile import BadZipFile, ZipFile

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from apps.core.data.canonical import canonical
from apps.observe.bundles import layout
from apps.observe.seal import merkle, notes
from apps.observe.seal.notes import Checkpoint, InvalidNote

_MAX_MANIFEST_BYTES = 256 << 20
#: The parts of a record that can be erased: each one's folder, which is also what its tombstone calls it.
_ERASABLE = (layout.CONTENT, layout.LABELS)
#: What a damaged, encrypted or unusual zip raises.
_UNREADABLE = (BadZipFile, EOFError, OSError, RuntimeError, ValueError, zlib.error, lzma.LZMAError)


@dataclass
class Verdict:
    problems: list[dict[str, str]] = field(default_factory=list)
    #: One of `layout.KINDS`, once the signature has been verified.
    kind: str = ""
    manifest: dict[str, Any] = field(default_factory=dict)
    files: int = 0
    records: int = 0
    erased: int = 0
    checkpoints: dict[str, Checkpoint] = field(default_factory=dict)
    #: Ignored files, which a file manager added when the bundle was zipped again.
    passed_over: list[str] = field(default_factory=list)

    def fault(self, name: str, problem: str) -> None:
        self.problems.append({"id": name, "problem": problem})


class _FatalProblem(Exception):
    """A problem that stops verification. Its arguments are the file's name and the problem."""


def verify(file: IO[bytes], trusted: Sequence[Ed25519PublicKey]) -> Verdict:
    verdict = Verdict()
    try:
        with ZipFile(file) as archive:
            _Check(archive, trusted, verdict).run()
    except _FatalProblem as failure:
        verdict.fault(*failure.args)
    except _UNREADABLE:
        verdict.fault("The bundle", "is not a zip file, or is damaged. Download it again")
    return verdict


class _Check:
    def __init__(self, archive: ZipFile, trusted: Sequence[Ed25519PublicKey], verdict: Verdict) -> None:
        self._archive, self._trusted, self._verdict = archive, trusted, verdict
        members = [one for one in archive.infolist() if not one.is_dir() or one.file_size]
        named = [(one.filename.replace("\\", "/").removeprefix("./"), one) for one in members]
        verdict.passed_over = [name for name, _ in named if _is_macos_metadata(name)]
        named = [(name, one) for name, one in named if not _is_macos_metadata(name)]
        # A bundle that was unpacked and packed again is inside a folder.
        tops = [
            name.removesuffix(layout.MANIFEST) for name, _ in named if name.endswith(f"/{layout.MANIFEST}")
        ]
        folder = next((top for top in tops if all(name.startswith(top) for name, _ in named)), "")
        self._members = {name.removeprefix(folder): one for name, one in named}
        for name in (name for name, count in Counter(name for name, _ in named).items() if count > 1):
            verdict.fault(name, "is in the zip twice")
        self._listed: dict[str, str] = {}

    def run(self) -> None:
        self._open_manifest()
        self._check_files()
        if not self._verdict.problems:
            try:
                if self._verdict.kind == layout.OF_RUNS:
                    self._check_records()
                else:
                    self._check_report()
            except (LookupError, TypeError, ValueError) as error:
                raise _FatalProblem(
                    "The bundle", f"has a file that is not as its schema says ({error!r})"
                ) from None

    def _open_manifest(self) -> None:
        manifest = self._read(layout.MANIFEST, _MAX_MANIFEST_BYTES)
        try:
            signed = notes.verified(
                self._read(layout.SIGNATURE, 1 << 20).decode(errors="replace"), self._trusted
            )
        except InvalidNote as error:
            raise _FatalProblem(layout.SIGNATURE, str(error)) from None
        self._verdict.kind = next(
            (one for one in layout.KINDS if signed == layout.statement(manifest, one)), ""
        )
        if not self._verdict.kind:
            raise _FatalProblem(layout.MANIFEST, "was changed after it was signed")
        self._verdict.manifest = json.loads(manifest)
        if self._verdict.manifest.get("schema") != layout.VERSION:
            raise _FatalProblem(layout.MANIFEST, "is of a later version. Upgrade soit")
        self._listed = self._verdict.manifest.pop("files")

    def _check_files(self) -> None:
        for name in sorted(self._members.keys() - {*self._listed, layout.MANIFEST, layout.SIGNATURE}):
            self._verdict.fault(name, "was added: the manifest does not list it")
        for name, digest in self._listed.items():
            if name not in self._members:
                self._verdict.fault(name, "was removed")
            elif self._digest(name) != digest:
                self._verdict.fault(name, "was changed")
        self._verdict.files = len(self._members)

    def _check_report(self) -> None:
        """A report has no sealed records. The server checked those, and signed what it found."""
        for workspace in self._verdict.manifest["workspaces"]:
            where = f"in {workspace['name']}, as the report itself says"
            for fault in workspace["seal_faults"]:
                self._verdict.fault(fault["id"], f"{fault['problem']}, {where}")

    def _check_records(self) -> None:
        """Checks each record against the signed log, since the manifest is only the exporter's claim."""
        verdict, revisions = self._verdict, set[int]()
        tombstoned, lacking = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
        wanted = {layout.REPORT, layout.CHECKPOINT}
        wanted |= {layout.path(layout.RECORDS, one) for one in verdict.manifest["runs"]}
        used: set[int] = set()
        self._checkpoint(layout.CHECKPOINT)
        for name in (name for name in self._listed if name.startswith(f"{layout.RECORDS}/")):
            record_id, record = PurePosixPath(name).stem, json.loads(self._read(name))
            for folder in self._check_proof(record_id):
                lacking[folder].add(record_id)
            verdict.records += 1
            if (kind := record["kind"]) == "tombstone":
                tombstoned[record[kind]["taken"]].update(record[kind]["record_ids"])
            elif kind == "revision":
                revisions.add(record[kind]["number"])
            elif kind == "run":
                used |= layout.revisions_used(record)
                wanted |= {
                    layout.path(layout.RECORDS, one)
                    for step in record["steps"]
                    if (one := step["child_run_id"])
                }
                if version := record["version"]:
                    self._expect(layout.path(layout.VERSIONS, version["id"]), version["digest"])
        for name in sorted(wanted - self._listed.keys()):
            verdict.fault(name, "is missing")
        for number in sorted(used - revisions - ({1} if layout.FIRST_POLICY in self._listed else set())):
            verdict.fault(f"Revision {number}", "of the policy was used, and is missing")
        for folder in _ERASABLE:
            for record_id in sorted(lacking[folder] - tombstoned[folder]):
                verdict.fault(layout.path(folder, record_id), "is missing, and no tombstone says why")
        verdict.erased = len(lacking[layout.CONTENT])

    def _check_proof(self, record_id: str) -> list[str]:
        """Checks a record's inclusion proof, and returns the folders that lack a sealed part of it."""
        name = layout.path(layout.PROOFS, record_id)
        proof = json.loads(self._read(name))
        entry, checkpoint = proof["entry"], self._checkpoint(proof["checkpoint"])
        leaf, hashes = merkle.leaf_hash(canonical(entry)), list(map(b64decode, proof["hashes"]))
        is_included = merkle.is_included(leaf, proof["index"], checkpoint.size, hashes, checkpoint.root)
        if entry["id"] != record_id or not is_included:
            self._verdict.fault(name, "does not lead to the checkpoint")
        self._expect(layout.path(layout.RECORDS, record_id), entry["record_sha256"])
        lacking = []
        for folder in _ERASABLE:
            if (part := layout.path(folder, record_id)) in self._listed:
                self._expect(part, entry.get(f"{folder}_sha256"))
            elif entry.get(f"{folder}_sha256"):
                lacking.append(folder)
        return lacking

    def _checkpoint(self, name: str) -> Checkpoint:
        if name not in self._verdict.checkpoints:
            try:
                checkpoint = Checkpoint.opened(self._read(name).decode(), self._trusted)
            except InvalidNote as error:
                raise _FatalProblem(name, str(error)) from None
            if not checkpoint.origin.startswith(f"soit/{self._verdict.manifest['workspace_id']}/"):
                raise _FatalProblem(name, "is of another workspace's log")
            self._verdict.checkpoints[name] = checkpoint
        return self._verdict.checkpoints[name]

    def _expect(self, name: str, digest: str | None) -> None:
        if name not in self._listed or self._listed[name] != digest:
            self._verdict.fault(name, "is not what was sealed" if name in self._listed else "is missing")

    def _digest(self, name: str) -> str:
        try:
            with self._archive.open(self._members[name]) as file:
                return file_digest(cast("Any", file), sha256).hexdigest()
        except _UNREADABLE:
            return ""

    def _read(self, name: str, most: int = -1) -> bytes:
        if name not in self._members:
            hint = ", so this is not an evidence bundle or a report" if name == layout.MANIFEST else ""
            raise _FatalProblem(name, f"is missing{hint}")
        with self._archive.open(self._members[name]) as file:
            return file.read(most)


def _is_macos_metadata(name: str) -> bool:
    path = PurePosixPath(name)
    return path.name == ".DS_Store" or (name.startswith("__MACOSX/") and path.name.startswith("._"))
