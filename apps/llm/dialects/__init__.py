"""Each provider's own protocol. Requests and answers are in OpenAI's format everywhere else."""

from apps.llm.dialects.anthropic import Anthropic
from apps.llm.dialects.azure import Azure
from apps.llm.dialects.gemini import Gemini
from apps.llm.dialects.openai import OpenAI
from apps.llm.models import Model, Provider

_OTHERS: dict[str, type[OpenAI]] = {
    Provider.Kind.ANTHROPIC: Anthropic,
    Provider.Kind.GEMINI: Gemini,
    Provider.Kind.AZURE: Azure,
}


def dialect_of(model: Model) -> OpenAI:
    return _OTHERS.get(model.provider.kind, OpenAI)(model)
