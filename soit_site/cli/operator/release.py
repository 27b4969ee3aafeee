"""Checks a downloaded release of SOIT itself, with no server and no network."""

from pathlib import Path
from typing import Annotated

import typer

from soit_site.cli.output import AsJson, Problem, print_json, say

release = typer.Typer(no_args_is_help=True, help="Check the files of a release.")


@release.command()
def verify(
    folder: Annotated[Path, typer.Argument(help="Holds the release's files, and no others.")] = Path(),
    image: Annotated[
        list[str] | None,
        typer.Option(help="One that you will deploy, as NAME@DIGEST. May be repeated.", show_default=False),
    ] = None,
    attestation: Annotated[
        list[Path] | None,
        typer.Option(help="Sigstore bundles from elsewhere. May be repeated.", show_default=False),
    ] = None,
    tag: Annotated[str | None, typer.Option(help="The tag that you expect.", show_default=False)] = None,
    commit: Annotated[
        str | None, typer.Option(help="The commit that you expect.", show_default=False)
    ] = None,
    ignore_missing: Annotated[
        bool, typer.Option("--ignore-missing", help="Check only the files that you downloaded.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check files, images and attestations against the release's manifest. Exits 1 if any does not match."""
    from soit_site.release.verifier import Download, NotARelease

    images, attestations = image or [], attestation or []
    try:
        download = Download(folder)
        problems = list(
            download.problems(
                tag=tag,
                commit=commit,
                images=images,
                attestations=attestations,
                ignore_missing=ignore_missing,
            )
        )
    except NotARelease as error:
        raise Problem(str(error)) from None
    except OSError as error:
        raise Problem(f"{error.filename or folder} cannot be read: {error.strerror}.") from None

    manifest = download.manifest
    matched = [one.reference for one in map(download.listed, images) if one]
    attested = [*download.attestations, *map(str, attestations)]
    if as_json:
        facts = {"files": download.intact, "images": matched, "attestations": attested}
        print_json(
            {
                "ok": not problems,
                "tag": manifest.tag,
                "commit": manifest.commit,
                **facts,
                "problems": problems,
            }
        )
    elif problems:
        for problem in problems:
            say(f"FAILED: {problem}")
        say(f"It does not verify: {len(problems)} problem{'s' if len(problems) != 1 else ''}.")
    else:
        say(f"Verified against the manifest of {manifest.tag}, commit {manifest.commit}.")
        say(f"Files: {len(download.intact)} of {len(manifest.files)}. Attestations: {len(attested)}.")
        for reference in matched:
            say(f"Image: {reference}")
        say("No signature was checked. `gh attestation verify` shows who made release.json.")
    raise typer.Exit(1 if problems else 0)
