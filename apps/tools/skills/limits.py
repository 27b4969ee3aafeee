"""What a skill may hold, and the warnings about what it may not."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from apps.tools.archives import MAX_FILES

MAX_DESCRIPTION = 1024
MAX_TEXT = 200_000
MAX_TOTAL = 2_000_000

TOO_LONG = f"a file must be text of up to {MAX_TEXT:,} characters"
NO_ROOM = f"a skill may have {MAX_FILES:,} files, of {MAX_TOTAL:,} characters in all"

_SCRIPTS = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".ps1", ".bat")
_MOST_LISTED = 10


def within_limits(definition: Any, warnings: list[str]) -> Any:
    """Cuts a long description and leaves out files that do not fit. Validation finds other mistakes."""
    if not isinstance(definition, dict):
        return definition
    fitted = dict(definition)
    if isinstance(text := fitted.get("description"), str) and len(text := text.strip()) > MAX_DESCRIPTION:
        fitted["description"] = text[: MAX_DESCRIPTION - 1] + "…"
        warnings.append(f"Its description has {len(text):,} characters, and is cut to {MAX_DESCRIPTION:,}.")
    if isinstance(files := fitted.get("files"), dict) and all(isinstance(one, str) for one in files.values()):
        fitted["files"] = _files_that_fit(files, warnings)
        if scripts := [path for path in fitted["files"] if path.lower().endswith(_SCRIPTS)]:
            warnings.append(f"A model can read scripts, but nothing runs them: {listed(scripts)}.")
    return fitted


def _files_that_fit(files: dict[str, str], warnings: list[str]) -> dict[str, str]:
    kept: dict[str, str] = {}
    left_out, room = defaultdict(list), MAX_TOTAL
    for path in sorted(files, key=by_importance):
        if len(files[path]) > MAX_TEXT:
            left_out[TOO_LONG].append(path)
        elif len(files[path]) > room or len(kept) == MAX_FILES:
            left_out[NO_ROOM].append(path)
        else:
            kept[path] = files[path]
            room -= len(files[path])
    warnings += warnings_about(left_out)
    return {path: text for path, text in files.items() if path in kept}


def by_importance(path: str) -> tuple[bool, int, str]:
    """Instructions refer mostly to Markdown, and to files near the top, so those get room first."""
    return not path.lower().endswith(".md"), path.count("/"), path


def warnings_about(left_out: Mapping[str, Sequence[str]]) -> list[str]:
    """One warning for each reason, with the paths that were left out for it."""
    return [f"Left out, since {reason}: {listed(paths)}." for reason, paths in left_out.items()]


def listed(names: Sequence[str]) -> str:
    shown = [name[:255] if name.isprintable() else repr(name[:255]) for name in names[:_MOST_LISTED]]
    more = len(names) - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")
