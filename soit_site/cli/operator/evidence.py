"""Commands that check evidence: a bundle or a report anywhere, and the ledger on the server."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from apps.core.data.decoding import decode
from apps.core.errors import Invalid
from soit_site.cli.operator.processes import django_loaded, require_migrated
from soit_site.cli.output import AsJson, Problem, print_json, say

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    from apps.observe.seal.notes import Checkpoint

_MAX_BYTES = 1 << 20


def verify(
    bundle: Annotated[
        Path | None, typer.Argument(help="An evidence bundle, or a signed report.", show_default=False)
    ] = None,
    key: Annotated[
        list[Path] | None,
        typer.Option(help="Public keys in PEM that you trust. May be repeated.", show_default=False),
    ] = None,
    ledger: Annotated[
        bool, typer.Option("--ledger", help="On the server: check every sealed record.")
    ] = False,
    checkpoint: Annotated[
        list[Path] | None,
        typer.Option(help="With --ledger: a checkpoint kept elsewhere. May be repeated.", show_default=False),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check an evidence bundle or a signed report, with no server; or the ledger. Exits 1 on any fault."""
    if ledger == (bundle is not None) or (checkpoint and not ledger):
        raise Problem(
            "Use `soit verify BUNDLE.zip --key KEY.pem`, or `soit verify --ledger [--checkpoint FILE]`."
        )
    trusted = [one for path in key or () for one in _keys_in(path)]
    facts, summary = _check_bundle(bundle, trusted) if bundle else _check_ledger(trusted, checkpoint or [])
    is_sound = not facts["problems"]
    if as_json:
        print_json({"ok": is_sound, **facts})
    else:
        for problem in facts["problems"]:
            say(" ".join(f"FAILED: {problem['id']} {problem['problem']}.".split()))
        count = facts.get("problem_count", len(facts["problems"]))
        say(summary if is_sound else f"It does not verify: {count} problem{'s' if count != 1 else ''}.")
    raise typer.Exit(0 if is_sound else 1)


def restart_seal(
    workspace_id: Annotated[str, typer.Argument(help="A workspace's id, or `instance`.")],
) -> None:
    """Go on sealing in a new log, after the signing key was lost or the log was tampered with."""
    with django_loaded():
        from apps.core.scope import in_workspace
        from apps.observe.models import Log
        from apps.observe.seal import logs

        with in_workspace(workspace_id):
            if workspace_id == "*" or not Log.objects.exists():
                raise Problem(
                    f"{workspace_id!r} has no log. Give the id that follows `soit/` in a log's name."
                )
            say(f"Sealing goes on in {logs.restart().origin}. The old log stays as it is.")


def _check_bundle(path: Path, trusted: "list[Ed25519PublicKey]") -> tuple[dict[str, Any], str]:
    from apps.observe.bundles import layout, verifier

    if not trusted:
        raise Problem(
            "Give --key KEY.pem: the instance's public key, from its operator and not from the bundle."
        )
    try:
        with path.open("rb") as file:
            verdict = verifier.verify(file, trusted)
    except OSError as error:
        raise Problem(f"{path} cannot be read: {error.strerror}.") from None
    about, checkpoints = verdict.manifest, verdict.checkpoints.values()
    facts = {
        **asdict(verdict),
        "checkpoints": [{"origin": one.origin, "size": one.size} for one in checkpoints],
    }
    if verdict.problems:
        return facts, ""
    ignored = [f"Not checked, as a file manager's own: {name!r}" for name in verdict.passed_over[:20]]
    if verdict.kind == layout.OF_A_PERIOD:
        return facts, "\n".join([*_about_a_report(about, verdict.files), *ignored])
    if not about["runs"]:
        return facts, "There is nothing to verify: no ended run matched this export. Its signature is good."
    lines = [
        f"Verified: {verdict.files} files, with {verdict.records} sealed records.",
        f"Runs: {', '.join(about['runs'][:3])}"
        + (f" and {len(about['runs']) - 3} more" if len(about["runs"]) > 3 else ""),
        f"Exported from {about['workspace']} by {about['exported_by']}, at {about['exported_at']}",
        *(f"Log: {one.origin}, at {one.size} records" for one in checkpoints),
        *(
            [f"The content of {verdict.erased} records was erased, as sealed tombstones show."]
            if verdict.erased
            else []
        ),
        *ignored,
    ]
    return facts, "\n".join(lines)


def _about_a_report(about: dict[str, Any], files: int) -> list[str]:
    whose = f"workspace {about['workspace']}" if about["workspace"] else f"tenant {about['tenant']}"
    removed = sum(one["removed_by_retention"] for one in about["workspaces"])
    unchecked = sum(one["unchecked_events"] for one in about["workspaces"])
    return [
        f"Verified: the report on the {whose}, in {files} files.",
        f"Period: from {about['from']} until {about['to']}",
        f"Made for {about['exported_by']}, at {about['exported_at']}",
        *([f"Retention had removed {removed} of the period's audit events."] if removed else []),
        *(
            [
                f"Not checked against the seal: {unchecked} of the period's everyday events, such as allowed "
                "calls. A refusal that was edited to look like one is not listed. "
                "`soit verify --ledger` checks them."
            ]
            if unchecked
            else []
        ),
    ]


def _check_ledger(trusted: "list[Ed25519PublicKey]", paths: list[Path]) -> tuple[dict[str, Any], str]:
    with django_loaded():
        from apps.observe.seal import keys
        from apps.observe.seal import verifier as seal_verifier

        require_migrated()
        trusted = [*trusted, *keys.public()]
        report = seal_verifier.check_everything(trusted, [_checkpoint_in(path, trusted) for path in paths])
    kept = (
        "It extends what was kept."
        if paths
        else "With no --checkpoint, a history that was cut short would pass too."
    )
    return asdict(report), (
        f"Verified: {report.records} records in {report.logs} logs. Tombstones account for {report.erased} "
        f"that were erased and {report.removed} that were removed. "
        f"{report.unsealed} wait to be sealed.\n{kept}"
    )


def _keys_in(path: Path) -> "list[Ed25519PublicKey]":
    from apps.observe.seal import notes

    try:
        return notes.keys_in(_text_of(path))
    except notes.InvalidNote as error:
        raise Problem(f"{path} {error}. Admin > Seal has the instance's.") from None


def _checkpoint_in(path: Path, trusted: "list[Ed25519PublicKey]") -> "Checkpoint":
    """Reads and verifies a checkpoint file: either the checkpoint itself or the webhook body with it."""
    from apps.observe.seal.notes import Checkpoint, InvalidNote

    text = _text_of(path).strip()
    try:
        text = str(json.loads(text)["data"]["checkpoint"]) if text.startswith("{") else text
        return Checkpoint.opened(
            "".join(f"{line.strip()}\n" for line in re.split(r"\r\n|\r|\n", text.strip())), trusted
        )
    except InvalidNote as error:
        hint = " If its key has been retired, give that with --key." if "trusted" in str(error) else ""
        raise Problem(f"{path} {error}.{hint}") from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise Problem(f"{path} is not a checkpoint.") from None


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES)
    except OSError as error:
        raise Problem(f"{path} cannot be read: {error.strerror}.") from None
    try:
        # An editor on Windows saves a signature line's dash in its own code page.
        return decode(data, [], declared="cp1252")
    except Invalid:
        raise Problem(f"{path} is not a text file.") from None
