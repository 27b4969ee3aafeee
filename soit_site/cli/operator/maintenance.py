"""Commands that look after a server: checking it, moving its secrets, and rotating its keys."""

import logging
from collections.abc import Iterator
from dataclasses import asdict
from enum import StrEnum
from itertools import chain
from typing import Annotated

import typer

from soit_site.cli.operator.processes import django_loaded, require_fit_settings, require_migrated
from soit_site.cli.output import AsJson, Problem, print_json, say

commands = typer.Typer()


class Store(StrEnum):
    VAULT = "vault"
    DATABASE = "database"


@commands.command()
def check(as_json: AsJson = False) -> None:
    """Check the settings, and try each service. Exits 1 if anything fails."""
    found = []
    for finding in _findings():
        found.append(finding)
        if not as_json:
            say("{status:8} {name:10} {message}".format(**finding))
    is_sound = all(finding["status"] != "failed" for finding in found)
    if as_json:
        print_json({"ok": is_sound, "checks": found})
    raise typer.Exit(0 if is_sound else 1)


def _findings() -> Iterator[dict[str, str]]:
    try:
        with django_loaded():
            from django.conf import settings

            from apps.ops.checks import Finding, findings
            from soit_site import production

            # Each failure is printed as a finding.
            logging.disable(logging.ERROR)
            mode = "production" if settings.SOIT_PRODUCTION else "development"
            faults = [Finding("settings", "failed", fault) for fault in production.faults(settings).values()]
            yield from map(
                asdict, chain(faults or [Finding("settings", "ok", f"Fit for {mode}.")], findings())
            )
    except Problem as problem:
        yield {"name": "settings", "status": "failed", "message": str(problem)}


@commands.command()
def move_secrets(to: Annotated[Store, typer.Option(help="Where their values go.")] = Store.VAULT) -> None:
    """Move every secret's value into Vault, or back. The instance may be running."""
    with django_loaded():
        from django.conf import settings

        from apps.core.errors import SoitError
        from apps.core.scope import in_workspace, unscoped
        from apps.observe import heartbeats
        from apps.secrets.models import Secret
        from apps.secrets.services import move_secret
        from apps.secrets.vault import VaultDown

        if settings.SOIT_VAULT is None:
            raise Problem("Set SOIT_VAULT_URL and its credentials first, for every process.")
        require_migrated()
        if to is Store.VAULT and (others := heartbeats.with_another_vault()):
            raise Problem(
                f"These could not read the secrets there: {', '.join(map(str, others))}. "
                "Restart them with this SOIT_VAULT_URL, and then move."
            )
        with unscoped():
            secrets = list(Secret.objects.select_related("workspace").order_by("id"))
        moved = stuck = 0
        for secret in secrets:
            try:
                with in_workspace(secret.workspace_id):
                    moved += move_secret(secret.workspace, secret.id, to.value)
            except VaultDown as error:
                raise Problem(f"{error.cause}. {moved} were moved, and none is lost. Run it again.") from None
            except SoitError as error:
                say(f"{secret.workspace}/{secret} stays where it is. {error.message}")
                stuck += 1
    say(f"Moved {moved} of {len(secrets)} secrets to {'Vault' if to is Store.VAULT else 'the database'}.")
    raise typer.Exit(1 if stuck else 0)


@commands.command()
def rotate_keys() -> None:
    """Re-encrypt everything under the first of SOIT_ENCRYPTION_KEYS. The instance may be running."""
    with django_loaded():
        from apps.ops import rotation

        require_fit_settings()
        require_migrated()
        totals = rotation.rotate(say)
    say(f"Re-encrypted {totals.values} values and {totals.files} files.")
    if totals.unopened:
        raise Problem(
            f"No key opens {len(totals.unopened)} of them, such as {min(totals.unopened)}. "
            "Add the key that they were written with to the end of the list, and rotate again."
        )
    if totals.missing:
        raise Problem(
            f"Storage lacks {len(totals.missing)} of the files, such as {min(totals.missing)}. Check "
            "SOIT_STORAGE_URL, and rotate again. Keep the other keys, unless those files are lost for good."
        )
    say("The other keys can now be dropped. Keep them as long as the backups that were made with them.")
