"""Scripted model providers that refuse what the real ones refuse.

Each request is held against the official SDK's types and the provider's published rules, before any scripted
answer is given. `Turn` is an answer in whichever protocol it is asked for, with real signatures.
"""

from tests.support.providers import anthropic, bedrock, gemini, openai_chat, openai_responses, vertex
from tests.support.providers.common import Asked, Refusal
from tests.support.upstream import Upstream

#: By the end of a path: the rules, and how a `Turn` is written.
_ROUTES = {
    "/chat/completions": (openai_chat.check, openai_chat.answer),
    "/embeddings": (openai_chat.check_embeddings, None),
    "/responses": (openai_responses.check, openai_responses.answer),
    "/responses/compact": (openai_responses.check_compaction, None),
    "/responses/input_tokens": (openai_responses.check_count, None),
    "/messages": (anthropic.check, anthropic.answer),
    "/messages/count_tokens": (anthropic.check_count, None),
    ":streamGenerateContent": (gemini.check, gemini.answer),
    ":batchEmbedContents": (gemini.check_embeddings, None),
}
_CLOUDS = {"bedrock": bedrock, "vertex": vertex}


class Turn:
    """A model's answer. Each call is a tool's name and its arguments, which are text for a custom tool."""

    def __init__(self, text="", *calls, thinking="I should think first.", cut_off=False):
        self.text, self.calls, self.thinking, self.cut_off = text, calls, thinking, cut_off


class Provider(Upstream):
    def __init__(self, kind="openai_compatible"):
        super().__init__()
        #: Whose rules apply. `openrouter` is a compatible server with rules of its own.
        self.kind = kind
        #: Fields that are newer than the SDK, and that a test has it accept.
        self.new_fields = set()
        #: For Azure, the model behind each deployment's name.
        self.deployments = {}
        #: The messages of the errors that its rules have led to.
        self.refusals = []
        #: The answers that a test wrote out. It takes their signatures back too.
        self.scripted = []
        #: An `issuers.Issuer`, whose keys and tokens it then demands.
        self.issuer = None

    def _answer_as(self, cloud, request):
        try:
            write = cloud.check(self, request)
        except Refusal as refusal:
            self.received.append(request)
            self.refusals.append(refusal.message)
            return cloud.refusal(refusal)
        answer = super().answer_to(request)
        return write(answer) if isinstance(answer, Turn) else answer

    def answer_to(self, request):
        if self.kind in _CLOUDS:
            return self._answer_as(_CLOUDS[self.kind], request)
        path = request.path.partition("?")[0]
        check, write = next((pair for end, pair in _ROUTES.items() if path.endswith(end)), (None, None))
        if check is None or request.method != "POST":
            return super().answer_to(request)
        asked = Asked(self, request)
        try:
            if self.issuer is not None:
                self.issuer.check_bearer(request)
            check(asked)
        except Refusal as refusal:
            self.received.append(request)
            self.refusals.append(refusal.message)
            return refusal.answer(path)
        answer = super().answer_to(request)
        if isinstance(answer, Turn):
            return write(asked, answer)
        if isinstance(answer.body, str | bytes | dict):
            self.scripted.append(answer.body)
        return answer
