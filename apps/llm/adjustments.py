"""What a provider's refusal teaches about a model that the table does not describe. Pure.

Such a refusal costs nothing. The call is sent once more, adjusted, as an attempt of its own.
"""

import re
from enum import StrEnum


class Adjustment(StrEnum):
    #: As for a deployment of a newer OpenAI model, under a name of its own.
    USE_RESPONSES = "use_responses"
    NO_SAMPLING = "no_sampling"
    #: The output limit that we chose is more than the server allows.
    LEAST_LIMIT = "least_limit"
    #: The provider no longer takes its own state back, as after its key was replaced with another account's.
    NO_STATE = "no_state"
    #: The same for a request that is passed through, which is changed only if the error is about its state.
    NO_CLIENT_STATE = "no_client_state"

    def is_asked_for_by(self, error: str) -> bool:
        return bool(re.search(_SIGNS[self], error, re.IGNORECASE))


_SIGNS = {
    Adjustment.USE_RESPONSES: (
        r"v1/responses|Responses API|not a chat model|chatCompletion operation does not work"
    ),
    Adjustment.NO_SAMPLING: (
        r"unsupported (parameter|value)\W{1,4}(temperature|top_p|stop)\b"
        r"|(temperature|top_p)\W{1,3}is deprecated"
    ),
    Adjustment.LEAST_LIMIT: (
        r"max_?(completion_|output_?|new_)?tokens|in the completion|in the output"
        r"|request too large"
    ),
    # Providers have too many ways to say it, and trying without costs nothing.
    Adjustment.NO_STATE: "",
    Adjustment.NO_CLIENT_STATE: r"invalid `?(signature|data)|encrypted.content|thought.signature|id 'rs_",
}
