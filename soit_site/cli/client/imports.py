"""Commands that convert another product's configuration into a manifest. They need no server."""

import os
import sys
from typing import Annotated

import typer

from apps.core.data import yaml_files
from soit_site.cli.output import Problem, note

imports = typer.Typer(no_args_is_help=True, help="Convert another gateway's configuration into a manifest.")


@imports.command()
def litellm(
    file: Annotated[str, typer.Argument(help="The proxy's config.yaml, or - for standard input.")],
) -> None:
    """Print a manifest for a LiteLLM configuration. It needs no server, and never prints a key.

    Standard error lists the secrets to set, and each setting that was not carried. Exits 1 if the manifest
    has a value to fill in.
    """
    from soit_site.litellm_import import conversion, files, report

    configuration = files.read(file)
    if not any(one["model_list"] for one in configuration.files):
        raise Problem(
            "The configuration has no model_list at its top level. If it is inside a Helm chart's values "
            "or a ConfigMap, save it by itself. Models in LiteLLM's database are not read."
        )
    converted = conversion.convert(configuration, os.environ)
    if has_models := bool(converted.manifest["models"]):
        sys.stdout.buffer.write(yaml_files.write(converted.manifest).encode())
        sys.stdout.flush()
    note(report.text_of(converted))
    if not has_models:
        raise Problem("No model could be carried, so there is no manifest.")
    if converted.missing:
        raise Problem(
            "The manifest is incomplete. Supply the values under 'Fill in' and import again, "
            "which also completes egress and the secrets' hosts."
        )
