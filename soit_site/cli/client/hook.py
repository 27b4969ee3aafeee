"""`soit hook`."""

from typing import Annotated

import typer

from soit_client import hook as hooks
from soit_site.cli.client.connection import Client, Workspace


def hook(
    url: Annotated[str, typer.Option(help="The instance. By default SOIT_URL, or the local one.")] = "",
    wait: Annotated[
        float, typer.Option(min=0, help="Seconds to wait for an approval. Keep it below the hook's timeout.")
    ] = hooks.APPROVAL_SECONDS,
    workspace: Workspace = "",
) -> None:
    """Judge and record a tool call of Claude Code or Codex. They run this as a hook."""
    raise typer.Exit(hooks.serve(lambda: Client(workspace, url).renewed(), wait))
