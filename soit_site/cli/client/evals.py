"""Commands for suites and releases."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from soit_site.cli.client import junit
from soit_site.cli.client.connection import Client, Workspace, segment
from soit_site.cli.output import AsJson, Problem, note, print_json, print_table, say, usd

releases = typer.Typer(no_args_is_help=True, help="List, review and override the versions at the gate.")
suites = typer.Typer(no_args_is_help=True, help="Import a suite's cases.")

Note = Annotated[str, typer.Option("--note", help="It is kept with the decision.")]


def evaluate(
    names: Annotated[list[str] | None, typer.Argument(help="By default every suite that has cases.")] = None,
    version: Annotated[str, typer.Option(help="A number, or draft. By default the draft.")] = "",
    model: Annotated[str, typer.Option(help="A model to try in place of its own.")] = "",
    junit_file: Annotated[Path | None, typer.Option("--junit", help="Write JUnit XML here.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 unless every case passes.")] = False,
    workspace: Workspace = "",
    as_json: AsJson = False,
) -> None:
    """Run suites, beside the published version. Exits 1 on a regression, or if a case could not run."""
    client, reports = Client(workspace), []
    body = {"version": version or None, "model": model or None}
    try:
        for name in names or _suites_with_cases(client):
            reports.append(
                report := _wait_for_report(client, client.call("POST", f"suites/{segment(name)}/runs", body))
            )
            if not as_json:
                print_report(client, report)
    finally:
        if junit_file is not None and reports:
            _write(junit_file, junit.write(reports))
    if as_json:
        print_json(reports[0] if names and len(names) == 1 else {"results": reports})
    if not all(is_acceptable(report, strict=strict) for report in reports):
        raise typer.Exit(1)


def _write(file: Path, data: bytes) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    except OSError as error:
        raise Problem(f"{file} cannot be written: {error.strerror}.") from None


def is_acceptable(report: dict[str, Any], *, strict: bool) -> bool:
    """Whether `soit eval` should exit 0 for this report.

    A case that the published version also fails is tolerated, unless the suite is a gate or `strict` is set.
    """
    is_lenient = not (strict or report["gate"])
    return report["status"] != "canceled" and all(
        case["candidate"]["status"] == "passed"
        or (
            is_lenient
            and case["baseline"]
            and case["candidate"]["status"] == case["baseline"]["status"] == "failed"
        )
        for case in report["cases"]
    )


def _suites_with_cases(client: Client) -> list[str]:
    found = (page := client.call("GET", "suites"))["results"]
    while page["next"]:
        found += (page := client.call("GET", "suites", params={"before": found[-1]["id"]}))["results"]
    if not (names := sorted(suite["name"] for suite in found if suite["cases"])):
        raise Problem("This workspace has no suite with cases. Add one under Suites, or in the manifest.")
    return names


def _wait_for_report(client: Client, report: dict[str, Any]) -> dict[str, Any]:
    last_progress = None
    try:
        while report["status"] == "running":
            if (progress := report["progress"]) != last_progress:
                note(f"{report['suite']}: {progress['done']} of {progress['total']} runs")
            last_progress, report = (
                progress,
                client.call("GET", f"reports/{report['id']}", params={"wait": 3}),
            )
    except KeyboardInterrupt:
        client.call("POST", f"reports/{report['id']}/cancel")
        raise
    return report


def print_report(client: Client, report: dict[str, Any]) -> None:
    summary, baseline = report["summary"], report["baseline_version"]
    tried = "the draft" if report["version"] is None else f"version {report['version']}"
    tried += f" with {report['model']}" if report["model"] else ""
    say(f"{report['suite']}: {tried} of {report['subject']}, {report['status']}")
    rows = [
        [
            case["name"],
            _verdict(case["candidate"]),
            *([_verdict(case["baseline"]), _change(case)] if baseline else []),
        ]
        for case in report["cases"]
    ]
    print_table([["CASE", "RESULT", *([f"VERSION {baseline}", "CHANGE"] if baseline else [])], *rows])
    for case in report["cases"]:
        for fault in junit.faults_of(case["candidate"]):
            say(f"{case['name']}: {fault}")
    say(_totals(tried.capitalize(), summary["candidate"], summary["cases"]))
    if baseline:
        say(_totals(f"Published version {baseline}", summary["baseline"], summary["cases"]))
        say(f"{summary['regressed']} regressed, {summary['fixed']} fixed.")
    if report["judge_model"]:
        say(f"Rubrics were judged by the model {report['judge_model']}, for {usd(summary['judge_cost'])}.")
    say(f"{client.url}/console/reports/{report['id']}/\n")


def _verdict(result: dict[str, Any]) -> str:
    is_judged = any(check["model_judged"] for check in result["checks"])
    return (
        "could not run"
        if result["status"] == "error"
        else result["status"] + (" (model-judged)" if is_judged else "")
    )


def _change(case: dict[str, Any]) -> str:
    return "" if case["change"] in (None, "unchanged") else str(case["change"])


def _totals(title: str, side: dict[str, Any], cases: int) -> str:
    latency = "" if side["median_latency_ms"] is None else f", median latency {side['median_latency_ms']} ms"
    return f"{title}: {side['passed']} of {cases} passed, cost {usd(side['cost'])}{latency}."


def await_gate(client: Client, changes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Waits for the release gate, updates each change's `publish_status`, and returns the releases."""
    found = []
    for change in (change for change in changes if "release_id" in change):
        if change["publish_status"] == "checking":
            note(f"Checking version {change['version']} of {change['name']} ...")
        path = f"releases/{change['release_id']}"
        while (release := client.call("GET", path, params={"wait": 60}))["status"] == "checking":
            pass
        change["publish_status"] = "blocked" if release["status"] == "withdrawn" else release["status"]
        found.append(release)
    return found


def print_release(client: Client, release: dict[str, Any]) -> None:
    for report in (one for one in release["reports"] if one["status"] == "failed"):
        print_report(client, client.call("GET", f"reports/{report['id']}"))
    say(
        f"Version {release['version']} of {release['subject']} is {release['status'].replace('_', ' ')}. "
        f"{release['reason'] or ''}".strip()
    )
    for part, found in release["access"].items():
        for sign, names in (("+", found["added"]), ("-", found["removed"])):
            for name in names:
                say(f"  {sign} {part}: {name}")
    say(f"{client.url}/console/releases/{release['id']}/")


@suites.command("import")
def import_cases(
    suite: str,
    file: Annotated[str, typer.Argument(help="CSV or JSON Lines, or - for standard input.")],
    workspace: Workspace = "",
    as_json: AsJson = False,
) -> None:
    """Add all of a file's cases to a suite, or none. A case replaces the one of its name."""
    try:
        data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    except OSError as error:
        raise Problem(f"{file} cannot be read: {error.strerror}.") from None
    done = Client(workspace).call("POST", f"suites/{segment(suite)}/import", content=data)
    if as_json:
        return print_json(done)
    for warning in done["warnings"]:
        note(f"Warning: {warning}")
    return say(f"{done['created']} new, {done['updated']} changed, {done['unchanged']} as they were.")


@releases.command("list")
def list_releases(
    status: Annotated[str, typer.Option(help="Such as awaiting_review or blocked.")] = "",
    workspace: Workspace = "",
    as_json: AsJson = False,
) -> None:
    """List the newest releases."""
    page = Client(workspace).call("GET", "releases", params={"status": status} if status else {})
    if as_json:
        return print_json(page)
    columns = ["id", "subject", "version", "status", "asked_by"]
    rows = ([release[name] for name in columns] for release in page["results"])
    return print_table([[name.upper().replace("_", " ") for name in columns], *rows])


@releases.command()
def show(release_id: str, workspace: Workspace = "", as_json: AsJson = False) -> None:
    """Show its status, its failed suites, and the difference in access."""
    _act(workspace, release_id, "", None, as_json)


@releases.command()
def approve(release_id: str, text: Note = "", workspace: Workspace = "", as_json: AsJson = False) -> None:
    """Agree to a version that widens access."""
    _act(workspace, release_id, "/approve", {"note": text}, as_json)


@releases.command()
def reject(release_id: str, text: Note = "", workspace: Workspace = "", as_json: AsJson = False) -> None:
    """Block a version that awaits review."""
    _act(workspace, release_id, "/reject", {"note": text}, as_json)


@releases.command()
def override(
    release_id: str,
    reason: Annotated[str, typer.Option(help="It goes into the audit.")],
    workspace: Workspace = "",
    as_json: AsJson = False,
) -> None:
    """As an owner, publish a version that the gate holds back."""
    _act(workspace, release_id, "/override", {"reason": reason}, as_json)


def _act(workspace: str, release_id: str, action: str, body: Any, as_json: bool) -> None:
    client = Client(workspace)
    release = client.call("POST" if action else "GET", f"releases/{segment(release_id)}{action}", body)
    if as_json:
        print_json(release)
    else:
        print_release(client, release)
    if action == "/approve" and release["status"] == "blocked":
        raise typer.Exit(1)
