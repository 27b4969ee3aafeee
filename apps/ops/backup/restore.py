"""Checks a backup, loads it, brings it up to date, verifies its seal, and puts it on hold."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any

from django.contrib.contenttypes.models import ContentType
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.core.management import call_command
from django.core.management.color import no_style
from django.db import DataError, IntegrityError, connection, transaction

from apps.core.crypto import columns
from apps.core.http.request_context import setting
from apps.core.scope import unscoped
from apps.observe.seal import keys, notes, records, verifier
from apps.ops import migration_runner, schema
from apps.ops.backup import archive, post_restore, rows, target
from apps.ops.backup.archive import Contents, Damaged, Manifest, Refused
from apps.ops.backup.rows import Table

_FAULTS_NAMED = 20


@dataclass
class Restored:
    seal: verifier.Report = field(default_factory=verifier.Report)
    held: post_restore.HoldSummary = field(default_factory=post_restore.HoldSummary)
    #: How many values lost a character that PostgreSQL cannot store.
    changed_values: int = 0


def restore(
    file: IO[bytes],
    contents: Contents,
    *,
    before_writing: Callable[[], None],
    tell: Callable[[str], None],
    accept_faults: bool = False,
    lost_keys: bool = False,
) -> Restored:
    manifest, restored = contents.manifest, Restored()
    nodes = rows.nodes_of(manifest.migrations, f"This backup, of SOIT {manifest.product_version},")
    tables = rows.tables_at(nodes)
    if tables.keys() - {rows.LEFT_OUT} != manifest.tables.keys():
        raise Damaged("its tables are not those of its migrations")
    with schema.migration_lock(), unscoped():
        target.require_unused()
        opened = _check_members(file, manifest, tables)
        if not lost_keys:
            _require_keys(contents, opened)
        before_writing()
        with target.replacing():
            tell("Loading it.")
            migration_runner.apply(nodes)
            restored.changed_values = _load(file, contents, tables)
            with setting(columns.keys_were_checked, True):
                migration_runner.apply()
            tell("Verifying its seal.")
            restored.seal = _verified(manifest, lost_keys)
            if restored.seal.problem_count and not (accept_faults or lost_keys):
                raise _seal_error(restored.seal)
            restored.held = post_restore.put_on_hold(manifest, restored.seal)
    return restored


def _check_members(file: IO[bytes], manifest: Manifest, tables: dict[str, Table]) -> int:
    """Checks every table against the manifest, and counts the values and files that the keys decrypt."""
    opened, counts = 0, Counter[str]()
    digests: defaultdict[str, Any] = defaultdict(hashlib.sha256)
    for member in archive.members(file):
        if member.under("files"):
            opened += rows.opens(member.data, member.owner)
        elif name := member.under("tables").partition("/")[0]:
            if name not in manifest.tables:
                raise Damaged(f"its manifest does not list {name}")
            table = tables[name]
            found = table.unpacked(member.data)
            opened += sum(rows.opens(*one) for row in found for one in table.ciphertexts(row))
            counts[name] += len(found)
            digests[name].update(member.data)
    for name, listed in manifest.tables.items():
        if (listed["rows"], listed["sha256"]) != (counts[name], digests[name].hexdigest()):
            raise Damaged(f"its rows of {name} are not those that its manifest lists")
    return opened


def _require_keys(contents: Contents, opened: int) -> None:
    faults = []
    if (unopened := contents.manifest.opened - opened) > 0:
        faults.append(
            f"SOIT_ENCRYPTION_KEYS cannot open {unopened} of its {contents.manifest.opened} encrypted "
            "values. List every key that the instance had when the backup was made."
        )
    try:
        for note in (contents.signature, *contents.manifest.checkpoints):
            notes.verified(note, keys.public())
    except notes.InvalidNote as error:
        faults.append(
            f"It {error}. Unless it was tampered with, SOIT_SIGNING_KEY lacks the key that the instance had."
        )
    if faults:
        advice = (
            "The backup has keys of its own: `soit restore FILE --keys-to FOLDER` writes them out."
            if contents.keys
            else "The backup has no keys of its own."
        )
        last = "If a key is lost for good, --lost-keys restores what can be read. Nothing was changed."
        raise Refused("\n".join(["The present keys do not fit this backup.", *faults, advice, last]))


def _load(file: IO[bytes], contents: Contents, tables: dict[str, Table]) -> int:
    changed, name = 0, ""
    try:
        with transaction.atomic(), connection.cursor() as cursor:
            # Migrations create a few content types, whose ids may differ from the backup's.
            for table in tables.values():
                cursor.execute(f"DELETE FROM {connection.ops.quote_name(table.name)}")  # noqa: S608
            for member in archive.members(file):
                if path := member.under("files"):
                    _store(path, member.data)
                elif name := member.under("tables").partition("/")[0]:
                    changed += tables[name].insert(tables[name].unpacked(member.data))
            if member.data.decode(errors="replace") != contents.signature:
                raise Damaged("it changed while it was being read")
            connection.check_constraints()
            for sql in connection.ops.sequence_reset_sql(no_style(), [one.model for one in tables.values()]):
                cursor.execute(sql)
    except (DataError, IntegrityError, OverflowError) as error:
        of_table = f" of {name}" if name else ""
        raise Refused(
            f"This database refuses the backup's rows{of_table}, so nothing was restored. "
            f"The backup was made on {contents.manifest.database}. {str(error).splitlines()[0]}"
        ) from None
    ContentType.objects.clear_cache()
    return changed


def _store(path: str, data: bytes) -> None:
    try:
        default_storage.save(path, ContentFile(data))
    except OSError as error:
        raise Refused(f"File storage failed: {error}. Check SOIT_STORAGE_URL, and restore again.") from None


def _verified(manifest: Manifest, lost_keys: bool) -> verifier.Report:
    # Find unsealed rows first: installing the triggers queues them, which would vouch for a forged row.
    verifier.find_strays(strays := verifier.Report())
    call_command("migrate", interactive=False, verbosity=0)
    kept = [] if lost_keys else [notes.Checkpoint.opened(one, keys.public()) for one in manifest.checkpoints]
    report = verifier.check_everything(keys.public(), kept)
    for stray in strays.problems:
        if records.kind_of(stray["id"]) in manifest.sealed_kinds and stray not in report.problems:
            report.fault(stray["id"], stray["problem"])
    return report


def _seal_error(seal: verifier.Report) -> Refused:
    named = [f"{one['id']} {one['problem']}." for one in seal.problems[:_FAULTS_NAMED]]
    if seal.problem_count > len(named):
        named.append(f"And {seal.problem_count - len(named)} more.")
    advice = (
        "The file is whole, so the instance had these faults when the backup was made. Use an earlier "
        "backup, or restore this one with --accept-faults, which puts them on the record."
    )
    return Refused("\n".join(["The backup's seal does not verify, so nothing was restored.", *named, advice]))
