"""A model as `ports` calls it. The arguments are OpenAI's `messages` and `tools`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from apps.core.errors import Code, Invalid, not_found
from apps.core.text import map_text, well_formed
from apps.ledger.charges import Charge
from apps.ledger.models import Effect
from apps.llm import openai
from apps.llm.models import Model
from apps.llm.pricing import Usage, charge_for, estimate_tokens
from apps.ports import Attempt, Reply
from apps.tenancy.models import Workspace
from apps.tenancy.snapshots import per_revision

#: Stands in for `max_output_tokens` in the worst case of a model that sets none.
ASSUMED_OUTPUT_TOKENS = 4096


@dataclass(frozen=True)
class ChatTarget:
    model: Model

    effect = Effect.READ.value
    error_code = Code.PROVIDER_ERROR

    @property
    def url(self) -> str:
        return openai.endpoint(self.model.provider)

    @property
    def timeout_seconds(self) -> float:
        return self.model.timeout_seconds

    @property
    def max_attempts(self) -> int:
        return self.model.max_attempts

    @property
    def secret_ids(self) -> Sequence[str]:
        return [credential] if (credential := self.model.provider.credential_id) else []

    def check(self, arguments: Any) -> None:
        if not arguments.get("messages"):
            raise Invalid({"messages": "Give at least one message."})

    def urls_among(self, arguments: Any) -> Iterable[tuple[str, str]]:
        """A URL in a conversation is only text: nothing fetches it."""
        return ()

    def worst_case(self, arguments: Any) -> Charge:
        output = self.model.max_output_tokens or ASSUMED_OUTPUT_TOKENS
        return charge_for(
            Usage(input_tokens=estimate_tokens(arguments), output_tokens=output), self.model.price
        )

    async def send(self, attempt: Attempt, arguments: Any) -> Reply:
        completion = await openai.complete(self.model, attempt, map_text(arguments, well_formed))
        result = completion.result()
        usage = completion.usage or Usage(estimate_tokens(arguments), output_tokens=estimate_tokens(result))
        return Reply(
            result, charge_for(usage, self.model.price, estimated=completion.usage is None), has_own_keys=True
        )


@per_revision
def _models(workspace: Workspace) -> Mapping[str, Model]:
    return {model.ref: model for model in Model.objects.select_related("provider")}


def resolve(workspace: Workspace, ref: str) -> ChatTarget:
    if (model := _models(workspace).get(ref)) is None:
        raise not_found("model", ref.removeprefix("model:"))
    return ChatTarget(model)
