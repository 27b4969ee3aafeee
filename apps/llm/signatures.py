"""The fields of a model's request, against which rules are checked."""

from collections.abc import Iterator

from apps.llm.models import Model
from apps.llm.requests import REQUESTS
from apps.policy.arguments import Signature

#: What the gateway's protocols add to a direct call's fields. A rule may read any other after has().
_OF_CLIENTS = (
    *("model", "stream", "stream_options", "user", "metadata", "store", "service_tier", "n", "seed", "stop"),
    *("input", "instructions", "system", "tools", "tool_choice", "parallel_tool_calls", "response_format"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "stop_sequences", "top_p", "top_k", "text"),
    *("reasoning", "thinking", "output_config", "previous_response_id", "dimensions", "encoding_format"),
)


def signatures() -> Iterator[Signature]:
    for model in Model.objects.only("name", "kind"):
        yield Signature(model.ref, dict.fromkeys([*REQUESTS[model.kind]().fields, *_OF_CLIENTS], ""))
