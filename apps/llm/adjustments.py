"""Changes to a request that a provider's error asks for, where the model table did not predict it.

Such a refusal costs nothing. The call is sent once more, adjusted, as an attempt of its own.
"""

import re
from enum import StrEnum


class Adjustment(StrEnum):
    #: Switch to the Responses API, as a newer OpenAI model under a custom deployment name may need.
    USE_RESPONSES = "use_responses"
    NO_SAMPLING = "no_sampling"
    #: Some of Bedrock's models can call tools only in an answer that is not streamed.
    NO_STREAM = "no_stream"
    #: The provider cannot enforce an `answer_schema`, which its caller checks anyway.
    NO_SCHEMA = "no_schema"
    #: The output limit that we chose is more than the server allows.
    LEAST_LIMIT = "least_limit"
    #: The provider rejects its own `provider_state`, as after its key was replaced with another account's.
    NO_STATE = "no_state"
    #: Like NO_STATE, for a passed-through request. Applied only if the error is about that state.
    NO_CLIENT_STATE = "no_client_state"

    def matches_error(self, error: str) -> bool:
        return bool(re.search(_ERROR_PATTERNS[self], error, re.IGNORECASE))


_ERROR_PATTERNS = {
    Adjustment.USE_RESPONSES: (
        r"v1/responses|Responses API|not a chat model|chatCompletion operation does not work"
    ),
    Adjustment.NO_SAMPLING: (
        r"unsupported (parameter|value)\W{1,4}(temperature|top_p|stop)\b"
        r"|(temperature|top_p)\W{1,3}is deprecated"
    ),
    Adjustment.NO_STREAM: r"support tool use in streaming mode",
    Adjustment.NO_SCHEMA: (
        r"schema|grammar|response.?format|output_config|response.mime.?type|json.mode|structured.output"
    ),
    Adjustment.LEAST_LIMIT: (
        r"max_?(completion_|output_?|new_)?tokens|in the completion|in the output"
        r"|request too large"
    ),
    # Matches any error: providers word this in too many ways, and a retry without state costs nothing.
    Adjustment.NO_STATE: "",
    Adjustment.NO_CLIENT_STATE: r"invalid `?(signature|data)|encrypted.content|thought.signature|id 'rs_",
}
