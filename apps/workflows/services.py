from typing import Any

from apps.core.bounded import work
from apps.core.drf.serializers import validated
from apps.core.errors import Invalid
from apps.ledger.actions.start import start_run
from apps.ledger.labels import Labels
from apps.ledger.models import Run
from apps.tenancy.actors import Actor
from apps.workflows import arguments
from apps.workflows.definitions import WORKFLOWS
from apps.workflows.models import Workflow


def unsaved(workflow: Workflow, definition: dict[str, Any]) -> Workflow:
    """Checks a definition as saving would, and returns it as a workflow that is not stored."""
    row = Workflow(**validated(WORKFLOWS.serializer, {**definition, "name": workflow.name}))
    if problems := arguments.problems_in(row.nodes, [*workflow.nodes, *workflow.published_nodes]):
        raise Invalid(problems)
    return row


@work.atomic
def try_draft(
    actor: Actor,
    workflow: Workflow,
    run_input: Any,
    labels: Labels,
    *,
    definition: dict[str, Any] | None = None,
) -> Run:
    """Runs the draft, always in a sandbox: only a published version may have real effects.

    A `definition` is run in the draft's place, and is not saved.
    """
    WORKFLOWS.authorise(actor, workflow)
    spec = (
        None if definition is None else WORKFLOWS.spec_of(WORKFLOWS.describe(unsaved(workflow, definition)))
    )
    version = WORKFLOWS.freeze_for_trial(actor, workflow, spec)
    return start_run(actor, workflow, run_input, labels, version=version, sandbox=True)
