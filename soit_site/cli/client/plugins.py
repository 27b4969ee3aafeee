"""Commands that make, sign and install plugins."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from textwrap import indent
from typing import Annotated, Any

import typer
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from apps.core.data import yaml_files
from apps.core.errors import SoitError
from apps.tools import archives
from apps.tools.plugins import packages
from soit_site.cli.client.connection import Client, Workspace, segment
from soit_site.cli.output import AsJson, Problem, note, print_json, print_table, say

plugin = typer.Typer(no_args_is_help=True, help="Pack, sign, install, disable and roll back plugins.")


@contextmanager
def local_files() -> Iterator[None]:
    try:
        yield
    except SoitError as error:
        raise Problem(error.message) from None
    except OSError as error:
        raise Problem(f"{error.filename}: {error.strerror}.") from None


@plugin.command()
def pack(
    folder: Path,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default NAME-VERSION.zip.")
    ] = None,
) -> None:
    """Zip a folder with a plugin.yaml. The same files always give the same digest."""
    with local_files():
        files = {
            path: data
            for path, data in archives.read_folder(folder).items()
            if "/" in path or not path.endswith(".zip")
        }
        package = packages.package_of(files)
        name = f"{package.descriptor.get('name')}-{package.descriptor.get('version')}.zip"
        if (
            not archives.is_safe_path(name)
            or "/" in name
            or None in map(package.descriptor.get, ("name", "version"))
        ):
            raise Problem(
                f"{packages.DESCRIPTOR} needs a name and a version, of letters, digits, dots and dashes."
            )
        packages.unpack(archive := archives.zipped(files))
        (output := output or Path(name)).write_bytes(archive)
    for warning in package.warnings:
        note(f"Warning: {warning}")
    say(f"Packed {output}, with the digest {package.digest}.")


@plugin.command()
def keygen(
    key: Annotated[Path, typer.Argument(help="For the private key. The public one goes beside it, as .pub.")],
) -> None:
    """Make an Ed25519 key pair. The operator lists the public key in SOIT_PLUGIN_KEYS."""
    private, public = Ed25519PrivateKey.generate(), Path(f"{key}.pub")
    with local_files():
        with os.fdopen(os.open(key, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(private.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()))
        public.write_bytes(
            private.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
        )
    say(
        f"Wrote {key} and {public}. The fingerprint is "
        f"{packages.fingerprint(private.public_key().public_bytes_raw())}."
    )


@plugin.command()
def sign(archive: Path, key: Annotated[Path, typer.Option(help="An Ed25519 private key, in PEM.")]) -> None:
    """Add a signature to a package, in place."""
    with local_files():
        try:
            private: Any = pem.load_pem_private_key(key.read_bytes(), None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            private = None
        if not isinstance(private, Ed25519PrivateKey):
            raise Problem(
                f"{key} is not an Ed25519 private key in PEM, with no passphrase. See `soit plugin keygen`."
            )
        package = packages.unpack(archive.read_bytes())
        (draft := Path(f"{archive}.signing")).write_bytes(archives.zipped(packages.signed(package, private)))
        draft.replace(archive)
    say(
        f"Signed {package.digest} with the key "
        f"{packages.fingerprint(private.public_key().public_bytes_raw())}."
    )


@plugin.command()
def install(
    archive: Path,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what it asks for.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    digest: Annotated[str, typer.Option(help="Refuse a package with another.")] = "",
    workspace: Workspace = "",
    as_json: AsJson = False,
) -> None:
    """Show what a package asks for, and then install it or upgrade to it."""
    with local_files():
        content, client = archive.read_bytes(), Client(workspace)
    plan = client.call("POST", "plugins", content=content, params={"dry_run": True})
    _show(plan, note if as_json else say)
    if dry_run:
        return print_json(plan) if as_json else None
    if not (yes or (sys.stdin.isatty() and typer.confirm("Install it?", err=True))):
        raise Problem("Nothing was installed. Give --yes to install without being asked.")
    done = client.call("POST", "plugins", content=content, params={"digest": digest or plan["digest"]})
    if as_json:
        return print_json(done)
    for warning in (one for one in done["warnings"] if one not in plan["warnings"]):
        note(f"Warning: {warning}")
    return say(f"Installed {done['name']} {done['version']}.")


def _show(plan: dict[str, Any], tell: Callable[[str], None]) -> None:
    for one in plan["changes"]:
        tell(f"{one['action']} {one['kind']} {one['name']}")
        if one["action"] in ("created", "updated"):
            tell(indent(yaml_files.write(one["definition"]), "    "))
    tell(f"{plan['name']} {plan['version']}, signed by {plan['signed_by'] or 'no trusted key'}")
    tell(f"Digest: {plan['digest']}\nHosts: {', '.join(plan['hosts']) or 'none'}")
    for secret in plan["secrets"]:
        missing = " (not stored yet)" if secret["name"] in plan["missing_secrets"] else ""
        tell(f"Secret: {secret['name']}{missing}, sent to {', '.join(secret['sent_to']) or 'nobody'}")
    for warning in plan["warnings"]:
        note(f"Warning: {warning}")


@plugin.command("list")
def list_plugins(workspace: Workspace = "", as_json: AsJson = False) -> None:
    """List the installed plugins."""
    page = Client(workspace).call("GET", "plugins", params={"limit": 200})
    rows = (
        [one["name"], one["version"], "enabled" if one["enabled"] else "disabled"] for one in page["results"]
    )
    return print_json(page) if as_json else print_table([["NAME", "VERSION", "STATE"], *rows])


@plugin.command()
def disable(name: str, workspace: Workspace = "", as_json: AsJson = False) -> None:
    """Refuse every call to what it brings."""
    _report(Client(workspace).call("PATCH", f"plugins/{segment(name)}", {"enabled": False}), as_json)


@plugin.command()
def enable(name: str, workspace: Workspace = "", as_json: AsJson = False) -> None:
    """Undo `disable`."""
    _report(Client(workspace).call("PATCH", f"plugins/{segment(name)}", {"enabled": True}), as_json)


@plugin.command()
def rollback(
    name: str,
    version: Annotated[str | None, typer.Option(help="By default the one that it replaced.")] = None,
    workspace: Workspace = "",
    as_json: AsJson = False,
) -> None:
    """Go back to a version that was uploaded earlier."""
    _report(
        Client(workspace).call("POST", f"plugins/{segment(name)}/rollback", {"version": version}), as_json
    )


def _report(shown: dict[str, Any], as_json: bool) -> None:
    state = "enabled" if shown["enabled"] else "disabled"
    return print_json(shown) if as_json else say(f"{shown['name']} is at {shown['version']}, and {state}.")
