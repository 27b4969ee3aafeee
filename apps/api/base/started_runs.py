from rest_framework.response import Response

from apps.api.serializers.runs import StartedRunSerializer
from apps.ledger.actions.options import after_waiting
from apps.ledger.models import Run
from apps.observe.runs.details import show_run
from apps.tenancy.actors import Actor

# Shared, because creating a serializer copies all of its fields, which is slow.
_SHAPE = StartedRunSerializer()


def started(actor: Actor, run: Run, seconds: float) -> Response:
    """The answer of every route that starts a run, which first waits for it for up to `seconds`."""
    return Response(_SHAPE.to_representation(show_run(actor, after_waiting(actor, run, seconds))), status=202)
