from typing import Any

from apps.agents.definitions import AGENTS
from apps.llm.definitions import MODELS, PROVIDERS
from apps.tenancy.definitions import Section
from apps.tools.definitions import TOOLS

FORMAT = 1

#: Each may refer to the ones before it.
SECTIONS: list[Section[Any]] = [PROVIDERS, MODELS, TOOLS, AGENTS]
