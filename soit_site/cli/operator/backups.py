"""`soit backup` and `soit restore`."""

import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated

import typer

from soit_site.cli.operator import backup_keys
from soit_site.cli.operator.processes import django_loaded, require_fit_settings
from soit_site.cli.output import Problem, note, say

if TYPE_CHECKING:
    from apps.ops.backup.archive import Contents
    from apps.ops.backup.restore import Restored
    from apps.ops.backup.save import Saved

commands = typer.Typer()

_STREAM = Path("-")


@commands.command()
def backup(
    file: Annotated[Path, typer.Argument(help="Where to write it. - is standard output.")],
    without_keys: Annotated[
        bool, typer.Option("--without-keys", help="Leave out the keys that are in the data folder.")
    ] = False,
    with_secrets: Annotated[
        bool, typer.Option("--with-secrets", help="Also take the secrets that are in Vault, encrypted.")
    ] = False,
    accept_faults: Annotated[
        bool,
        typer.Option("--accept-faults", help="Save it although something is missing or cannot be opened."),
    ] = False,
) -> None:
    """Save the database and its files, as they are at one moment. SOIT may be running."""

    def vet(saved: "Saved") -> None:
        if (faults := list(_faults(saved, with_secrets))) and not accept_faults:
            raise Problem(
                "\n".join([*faults, "Nothing is saved. If that is beyond mending, give --accept-faults."])
            )

    _tidy_up_on_sigterm()
    with django_loaded():
        from apps.ops.backup import save

        generated = backup_keys.in_the_data_folder()
        try:
            with _open_for_writing(file) as opened:
                saved = save.save(opened, {} if without_keys else generated, vet, with_secrets=with_secrets)
        except OSError as error:
            raise Problem(f"{file} cannot be written: {error.strerror or error}.") from None
        count = sum(table["rows"] for table in saved.manifest.tables.values())
        lines = [
            f"Saved {_counted(count, 'row')} and {_counted(saved.manifest.files, 'file')}, "
            f"as they were at {saved.manifest.made_at[:19]}Z.",
            *backup_keys.advice([] if without_keys else list(generated)),
        ]
        if saved.left_in_vault and not with_secrets:
            lines.append(
                f"The values of secrets ({len(saved.left_in_vault)}) are in Vault, and not in the backup. "
                "Back up Vault too, or give --with-secrets."
            )
        (note if file == _STREAM else say)("\n".join(lines))
        for fault in _faults(saved, with_secrets):
            note(f"Warning: {fault}")


@commands.command()
def restore(
    file: Annotated[Path, typer.Argument(help="What `soit backup` wrote. - is standard input.")],
    keys_to: Annotated[
        Path | None, typer.Option(help="Only write the backup's keys into this folder, and restore nothing.")
    ] = None,
    accept_faults: Annotated[
        bool, typer.Option("--accept-faults", help="Restore it although its seal does not verify.")
    ] = False,
    lost_keys: Annotated[
        bool, typer.Option("--lost-keys", help="Restore it although the keys cannot open or check all of it.")
    ] = False,
) -> None:
    """Restore a backup into an unused database, verify its seal, and put every workspace on hold."""
    _tidy_up_on_sigterm()
    started = time.time()
    with _open_for_reading(file) as opened:
        contents = _inspected(opened)
        if keys_to is not None:
            return say(backup_keys.write_out(contents.keys, keys_to))
        about = contents.manifest
        note(f"The backup is whole. SOIT {about.product_version} made it at {about.made_at[:19]}Z.")
        with django_loaded():
            from apps.ops.backup import restore as backup_restore

            try:
                require_fit_settings()
            except Problem as problem:
                hint = "\nThe backup has keys: `soit restore FILE --keys-to FOLDER` writes them out."
                raise Problem(f"{problem}{hint if contents.keys else ''}") from None
            adopted = backup_keys.adopt(contents.keys)
            restored = backup_restore.restore(
                opened,
                contents,
                before_writing=lambda: backup_keys.put_in_place(adopted, fresh_since=started),
                tell=note,
                accept_faults=accept_faults,
                lost_keys=lost_keys,
            )
    return say("\n".join(_restore_summary(restored)))


def _tidy_up_on_sigterm() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))


@contextmanager
def _open_for_writing(path: Path) -> Iterator[IO[bytes]]:
    """Opens the backup's destination. An earlier backup stays until the new one is whole and on disk."""
    from apps.ops.backup.archive import is_a_backup

    if path == _STREAM:
        if sys.stdout.isatty():
            raise Problem("A backup is not for a terminal. Give a file, or redirect it to one.")
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    if (path := path.resolve()).exists():
        if not path.is_file():
            raise Problem(f"{path} is not a file. Give the name of one, or - for standard output.")
        with path.open("rb") as earlier:
            if path.stat().st_size and not is_a_backup(earlier):
                raise Problem(f"{path} exists, and is not a backup. Give another name.")
    descriptor, draft = tempfile.mkstemp(".partial", f".{path.name[:200]}.", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
    return backup_keys.sync_folder(path.parent)


@contextmanager
def _open_for_reading(path: Path) -> Iterator[IO[bytes]]:
    """Opens a backup for reading. It is read three times, so a pipe is copied to a temporary file first."""
    try:
        with os.fdopen(os.dup(0), "rb") if path == _STREAM else path.open("rb") as file:
            if file.seekable():
                yield file
                return
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(file, copy)
                yield copy
    except OSError as error:
        raise Problem(f"{error.filename or path} cannot be used: {error.strerror or error}.") from None


def _inspected(file: IO[bytes]) -> "Contents":
    from apps.ops.backup import archive

    try:
        return archive.inspect(file)
    except archive.Refused as error:
        raise Problem(error.message) from None


def _faults(saved: "Saved", with_secrets: bool) -> Iterator[str]:
    if saved.lost_files:
        yield (
            f"Storage lacks {_counted(len(saved.lost_files), 'file')}: {_first_few(saved.lost_files)}. "
            "Check SOIT_STORAGE_URL."
        )
    if saved.left_in_vault and with_secrets:
        yield f"Vault lacks the values of these secrets: {_first_few(saved.left_in_vault)}."
    if saved.unopened:
        values = _counted(saved.unopened, "value")
        yield f"SOIT_ENCRYPTION_KEYS cannot open {values}. Check that it is the instance's."
    if saved.unchecked_logs:
        logs = _counted(saved.unchecked_logs, "log")
        yield f"SOIT_SIGNING_KEY cannot check {logs}. Check that it is the instance's."


def _restore_summary(restored: "Restored") -> Iterator[str]:
    seal, held = restored.seal, restored.held
    if seal.problem_count:
        yield f"Restored, with {_counted(seal.problem_count, 'fault')} in its seal. See the instance's audit."
    else:
        yield f"Restored. Verified: {seal.records:,} records in {seal.logs} logs."
    yield "Sealing goes on in new logs, which name the restored checkpoints."
    if restored.changed_values:
        yield f"In {_counted(restored.changed_values, 'value')}, U+FFFD replaces what PostgreSQL cannot hold."
    if held.lost_secrets:
        why = f"{held.vault_fault} So these" if held.vault_fault else "Vault lacks their values, so these"
        yield f"{why} secrets cannot be used: {', '.join(held.lost_secrets)}."
        yield "Restore Vault, or have an owner enter them again under Admin > Secrets."
    yield (
        f"Sign-ins ended: {held.sign_ins}. Runs paused: {held.paused_runs}. "
        f"Waiting direct calls canceled: {held.canceled_calls}. Workspaces on hold: {held.workspaces}."
    )
    yield "Start SOIT. No call, schedule or delivery leaves until an owner lifts that, under Admin > Holds."


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' if count != 1 else ''}"


def _first_few(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
