"""The `soit` command. Its API clients load neither Django nor any server setting."""

from importlib.metadata import version
from typing import Annotated

import typer

from soit_site.cli.client import (
    approvals,
    definitions,
    evals,
    hook,
    imports,
    knowledge,
    plugins,
    run_control,
    runs,
    session,
    tools,
)
from soit_site.cli.operator import (
    accounts,
    backups,
    demo,
    evidence,
    key_files,
    maintenance,
    processes,
    release,
)
from soit_site.cli.output import Problem, report
from soit_site.cli.repeats import RefusingRepeats

app = typer.Typer(
    cls=RefusingRepeats,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for command in (
    processes.serve,
    processes.worker,
    processes.clock,
    processes.migrate,
    evidence.verify,
    evidence.restart_seal,
    demo.demo,
    knowledge.fetch_model,
):
    app.command()(command)
for module in (maintenance, key_files, backups):
    app.add_typer(module.commands)
app.add_typer(release.release, name="release")
app.command(
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}
)(processes.manage)
for client in (
    session.login,
    session.logout,
    session.token,
    definitions.apply,
    definitions.export,
    runs.run,
    hook.hook,
):
    app.command()(client)
app.command("eval")(evals.evaluate)
app.add_typer(evals.suites, name="suites")
app.add_typer(evals.releases, name="releases")
app.add_typer(accounts.accounts, name="accounts")
app.add_typer(definitions.secrets, name="secrets")
app.add_typer(imports.imports, name="import")
app.add_typer(tools.tools, name="tools")
app.add_typer(knowledge.knowledge, name="knowledge")
app.add_typer(plugins.plugin, name="plugin")
app.add_typer(runs.runs, name="runs")
app.add_typer(run_control.calls, name="calls")
app.add_typer(approvals.approvals, name="approvals")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"soit {version('soit-site')}")
        raise typer.Exit


@app.callback()
def root(
    _: Annotated[
        bool, typer.Option("--version", is_eager=True, callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Governs, records and prices every call that an AI agent makes."""


def main() -> None:
    try:
        app(prog_name="soit")
    except Problem as problem:
        report(problem)
        raise SystemExit(1) from None
