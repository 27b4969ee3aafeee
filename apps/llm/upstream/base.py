"""The interface that each upstream API implements."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, ClassVar

from apps.llm.completions import Completion
from apps.llm.request_fields import Object

if TYPE_CHECKING:
    from apps.llm.providers import ProviderKind


class Api(ABC):
    """One exchange in one API: it makes the request's body, and then reads the answer."""

    #: The path below the provider's base URL.
    route: ClassVar[str]
    needs_output_limit: ClassVar[bool] = False
    least_output_limit: ClassVar[int] = 1
    #: Making its body takes long enough to be kept off the event loop.
    is_slow: ClassVar[bool] = False
    #: The API refuses an argument with a name such as `$filter`.
    limits_argument_names: ClassVar[bool] = False
    #: A tool's message may hold images and documents.
    takes_media_in_results: ClassVar[bool] = False
    usable_call_id: ClassVar[re.Pattern[str]] = re.compile(r"[\w-]{1,64}", re.ASCII)

    def __init__(self, provider: "ProviderKind") -> None:
        self.provider = provider
        self.completion = Completion()
        #: The fields of the request that its body leaves out.
        self.ignored: set[str] = set()

    @classmethod
    async def prepare(cls) -> None:
        """Slow set-up that the first call needs."""
        return

    @property
    def takes_schema_with_tools(self) -> bool:
        """Whether the model can still call tools when its answer has a schema.

        Most servers of open models hold the whole answer to the schema, so no tool would ever be called.
        """
        return self.provider.has_strict_schemas

    @classmethod
    def takes_document(cls, url: str, *, beside: Collection[str]) -> bool:
        """Whether a request may have this PDF, a `data:` URL, as well as those others."""
        return True

    def output_schema(self, schema: Object) -> Object | None:
        """The answer's schema in the form that this API takes, or None if the API cannot enforce it."""
        return schema if self.provider.takes_schema else None

    def takes_cache_breakpoint(self, holder: Object) -> bool:
        """Whether OpenAI's own cache marker can stay on this part, message or tool."""
        return False

    @abstractmethod
    def body(self, request: Object, limit: int | None) -> Object:
        """Builds the HTTP body. `request` has been adapted to the provider, and may be mutated."""

    @abstractmethod
    def read(self, chunk: Object) -> str:
        """Adds an event, or a whole answer, to `completion`. Returns the text that it adds.

        Raises ValueError for what is not of this API.
        """

    def state(self) -> Object:
        """The state in the answer so far that the provider wants back. See `provider_state`."""
        return self.completion.state()

    def binds(self, state: Object) -> bool:
        """Whether the provider takes this state back only after exactly the same conversation."""
        return False

    def leave_out(self, request: Object, *names: str) -> None:
        self.ignored |= {name for name in names if request.pop(name, None) is not None}


def parts_of(content: Any) -> list[Object]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content or [])


def text_in(content: Any) -> str:
    return "\n\n".join(part["text"] for part in parts_of(content) if part["type"] == "text")
