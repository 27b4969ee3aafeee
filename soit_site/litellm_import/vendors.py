"""What each of LiteLLM's provider prefixes is in SOIT."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Vendor:
    kind: str = "openai_compatible"
    #: Empty if the configuration must give one.
    url: str = ""
    #: The variable in which LiteLLM looks for its key. Empty if it usually needs none.
    key_variable: str = ""


def _compatible(url: str, key_variable: str) -> Vendor:
    return Vendor(url=url, key_variable=key_variable)


VENDORS = {
    "openai": Vendor("openai", "https://api.openai.com/v1", "OPENAI_API_KEY"),
    "anthropic": Vendor("anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY"),
    "gemini": Vendor("gemini", "https://generativelanguage.googleapis.com/v1beta", "GEMINI_API_KEY"),
    "deepseek": Vendor("deepseek", "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
    "dashscope": Vendor("qwen", "https://dashscope.aliyuncs.com/compatible-mode/v1", "DASHSCOPE_API_KEY"),
    "ollama": Vendor("ollama", "http://127.0.0.1:11434/v1"),
    "azure": Vendor("azure", key_variable="AZURE_API_KEY"),
    "azure_ai": Vendor(key_variable="AZURE_AI_API_KEY"),
    "bedrock": Vendor("bedrock"),
    "vertex_ai": Vendor("vertex"),
    "cerebras": _compatible("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY"),
    "codestral": _compatible("https://codestral.mistral.ai/v1", "CODESTRAL_API_KEY"),
    "cohere": _compatible("https://api.cohere.ai/compatibility/v1", "COHERE_API_KEY"),
    "databricks": _compatible("", "DATABRICKS_API_KEY"),
    "deepinfra": _compatible("https://api.deepinfra.com/v1/openai", "DEEPINFRA_API_KEY"),
    "fireworks_ai": _compatible("https://api.fireworks.ai/inference/v1", "FIREWORKS_AI_API_KEY"),
    "groq": _compatible("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "huggingface": _compatible("https://router.huggingface.co/v1", "HF_TOKEN"),
    "jina_ai": _compatible("https://api.jina.ai/v1", "JINA_AI_API_KEY"),
    "litellm_proxy": _compatible("", "LITELLM_PROXY_API_KEY"),
    "mistral": _compatible("https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
    "moonshot": _compatible("https://api.moonshot.ai/v1", "MOONSHOT_API_KEY"),
    "nebius": _compatible("https://api.studio.nebius.ai/v1", "NEBIUS_API_KEY"),
    "novita": _compatible("https://api.novita.ai/v3/openai", "NOVITA_API_KEY"),
    "nvidia_nim": _compatible("https://integrate.api.nvidia.com/v1", "NVIDIA_NIM_API_KEY"),
    "openrouter": _compatible("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "perplexity": _compatible("https://api.perplexity.ai", "PERPLEXITYAI_API_KEY"),
    "sambanova": _compatible("https://api.sambanova.ai/v1", "SAMBANOVA_API_KEY"),
    "together_ai": _compatible("https://api.together.ai/v1", "TOGETHERAI_API_KEY"),
    "vercel_ai_gateway": _compatible("https://ai-gateway.vercel.sh/v1", "VERCEL_AI_GATEWAY_API_KEY"),
    "voyage": _compatible("https://api.voyageai.com/v1", "VOYAGE_API_KEY"),
    "xai": _compatible("https://api.x.ai/v1", "XAI_API_KEY"),
    "zai": _compatible("https://api.z.ai/api/paas/v4", "ZAI_API_KEY"),
    **dict.fromkeys(
        ("hosted_vllm", "infinity", "llamafile", "lm_studio", "openai_like", "xinference"), Vendor()
    ),
}

_SYNONYMS = {
    "bedrock_converse": "bedrock",
    "cohere_chat": "cohere",
    "custom_openai": "openai",
    "ollama_chat": "ollama",
    "vertex_ai_beta": "vertex_ai",
}
#: Whom LiteLLM calls for a name with no prefix. Its Gemini is Vertex's.
_BARE_NAMES = {
    "openai": r"(ft:)?(gpt-|chatgpt-|o[1-9]\b|codex-|dall-e|text-embedding-(3|ada)|whisper|tts-)",
    "anthropic": r"claude-",
    "vertex_ai": r"gemini-|text-embedding-00|text-multilingual-embedding",
    "bedrock": r"([a-z-]+\.)?(ai21|amazon|anthropic|cohere|deepseek|meta|mistral|openai|qwen)\.",
    "cohere": r"command|embed-|rerank-",
}
#: After the prefix, these tell LiteLLM which API to use. SOIT chooses that itself.
_ROUTES = {
    "openai": r"responses/",
    "azure": r"(responses|o_series|gpt5_series)/",
    "bedrock": r"(converse|invoke)/",
}
#: The kinds of model that a kind of provider serves, where that is not all of them.
MODEL_KINDS = {
    "anthropic": ("chat",),
    "azure": ("chat", "embedding", "image"),
    **dict.fromkeys(("bedrock", "gemini", "vertex"), ("chat", "embedding")),
}


def split(model: str, given_prefix: str | None) -> tuple[str | None, str]:
    """The prefix, if it is known or can be told from the name, and the provider's own name for the model."""
    start, slash, rest = model.partition("/")
    if given_prefix:
        prefix, name = given_prefix, rest if start == given_prefix and slash else model
    elif slash:
        prefix, name = start, rest
    else:
        prefix, name = next((one for one, shape in _BARE_NAMES.items() if re.match(shape, model)), ""), model
    prefix = _SYNONYMS.get(prefix, prefix)
    if prefix in _ROUTES:
        name = re.sub(f"^{_ROUTES[prefix]}", "", name)
    if prefix == "fireworks_ai" and "/" not in name and name != "*":
        name = f"accounts/fireworks/models/{name}"
    return (prefix, name) if prefix in VENDORS else (None, model)
