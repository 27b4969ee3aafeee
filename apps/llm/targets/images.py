"""The target for an image model."""

from dataclasses import replace
from typing import Any

from apps.core.data.text import map_text, well_formed
from apps.egress.replies import parsed
from apps.ledger.charges import Charge
from apps.ledger.models import Effect
from apps.ledger.outcomes import AttemptResult
from apps.llm import failures
from apps.llm.models import MAX_IMAGES
from apps.llm.pricing import Usage, charge_for, count, estimate_tokens
from apps.llm.protocols import without_mark
from apps.llm.request_fields import text_in, whole_number_in
from apps.llm.response_fields import object_of, objects_of
from apps.llm.targets.base import ModelTarget
from apps.ports import Attempt, Reply

#: The output tokens assumed for each image, if the model sets no `max_output_tokens`.
ASSUMED_IMAGE_TOKENS = 8192


class ImageTarget(ModelTarget):
    """Takes OpenAI's request for images, and gives its answer."""

    takes = "prompt"
    effect = Effect.WRITE.value
    may_answer_late = True

    @property
    def max_attempts(self) -> int:
        return 1

    def check(self, arguments: Any) -> None:
        super().check(arguments)
        text_in(arguments, "prompt")
        whole_number_in(arguments, "n", MAX_IMAGES)

    def worst_case(self, arguments: Any) -> Charge:
        return self._at_most(self._guess(arguments, arguments.get("n") or 1))

    async def send(self, attempt: Attempt, arguments: Any) -> Reply:
        request = {**map_text(without_mark(arguments), well_formed), "model": self.model.model}
        async with self._post(attempt, request) as response:
            body = await parsed(response)
        if not (images := len(objects_of(object_of(body).get("data")))):
            raise failures.broken(self.model, AttemptResult.UNUSABLE, "did not answer with an image.", body)
        usage = Usage(
            count(body, "usage", "input_tokens"), output_tokens=count(body, "usage", "output_tokens")
        )
        is_exact = usage != Usage() or not self._is_priced_by_tokens
        counted = replace(usage, calls=images) if is_exact else self._guess(arguments, images)
        return Reply(body, charge_for(counted, self.price, estimated=not is_exact))

    @property
    def _is_priced_by_tokens(self) -> bool:
        return self.price is not None and "output" in self.price.rates_for(0)

    def _guess(self, arguments: Any, images: int) -> Usage:
        each = (self.model.max_output_tokens or ASSUMED_IMAGE_TOKENS) * self._is_priced_by_tokens
        return Usage(estimate_tokens(arguments), output_tokens=images * each, calls=images)
