"""The keys that travel with a backup: those in the data folder, and never one that a variable gives."""

import os
import shlex
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from soit_site.cli.output import Problem, note

#: Without these, a backup cannot be restored whole.
_NEEDED = ("SOIT_ENCRYPTION_KEYS", "SOIT_SIGNING_KEY")


def in_the_data_folder() -> dict[str, str]:
    """By the name of each one's file."""
    from django.conf import settings

    if not (settings.SOIT_ENCRYPTION_KEYS and settings.SOIT_SIGNING_KEYS):
        raise Problem(f"Set {' and '.join(_NEEDED)} as they are for the instance.")
    return {file.name: file.read_text().strip() for file in _files_in_use().values() if file.exists()}


def advice(included: Collection[str]) -> Iterator[str]:
    from soit_site.production import KEY_FILES

    if included:
        yield (
            f"It holds the data folder's keys ({', '.join(included)}), so whoever can read it can open every "
            "secret. Guard it, or give --without-keys."
        )
    if apart := [name for name in _NEEDED if KEY_FILES[name] not in included]:
        yield f"It cannot be restored without {' and '.join(apart)}, which it does not hold. Keep a copy."


def adopt(keys: Mapping[str, str]) -> dict[Path, str]:
    """This process takes the backup's keys in place of the data folder's. Returns what those must become."""
    from django.conf import settings

    from soit_site import environment

    adopted = {}
    for variable, file in _files_in_use().items():
        key, present = keys.get(file.name, ""), file.read_text() if file.exists() else ""
        # The folder's own may be the same ones, with a newer key in front.
        if set(environment.split(key)) <= set(environment.split(present)):
            continue
        adopted[file] = key
        if variable == "SOIT_ENCRYPTION_KEYS":
            settings.SOIT_ENCRYPTION_KEYS = environment.split(key)
        elif variable == "SOIT_SIGNING_KEY":
            settings.SOIT_SIGNING_KEYS = environment.signing_keys(variable, key)
    return adopted


def put_in_place(adopted: Mapping[Path, str], *, fresh_since: float) -> None:
    """Loading the settings has generated keys where there were none. An older key is never destroyed."""
    for file, key in adopted.items():
        if file.exists() and file.stat().st_mtime < fresh_since:
            aside = file.with_name(f"{file.name}.before-restore-{time.time_ns()}")
            _write(aside, file.read_text())
            note(f"The key that was in {file} is now in {aside.name}.")
        _write(file, key)
    if adopted:
        note(f"The backup's keys are in {next(iter(adopted)).parent}.")


def write_out(keys: Mapping[str, str], folder: Path) -> str:
    """Returns what to tell the operator."""
    from soit_site.production import KEY_FILES

    files = {variable: folder.resolve() / name for variable, name in KEY_FILES.items() if name in keys}
    if not files:
        raise Problem(f"This backup holds no keys. Set {' and '.join(_NEEDED)} as the instance had them.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for file in files.values():
        if file.exists() and file.read_bytes().strip() != keys[file.name].encode():
            raise Problem(f"{file} holds another key. Give another folder.")
    for file in files.values():
        _write(file, keys[file.name])
    settings = (f"{variable}_FILE={shlex.quote(str(file))}" for variable, file in files.items())
    return "\n".join(["Nothing is restored yet. Set these for the restore, and every process:", *settings])


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _files_in_use() -> dict[str, Path]:
    """By the variable that is not set."""
    from django.conf import settings

    from soit_site import environment
    from soit_site.production import KEY_FILES

    folder = settings.SOIT_DATA_DIR / "keys"
    return {variable: folder / name for variable, name in KEY_FILES.items() if not environment.text(variable)}


def _write(file: Path, key: str) -> None:
    with tempfile.NamedTemporaryFile("w", dir=file.parent, prefix=".", delete=False) as draft:
        draft.write(key)
        draft.flush()
        os.fsync(draft.fileno())
    Path(draft.name).replace(file)
    sync_folder(file.parent)
