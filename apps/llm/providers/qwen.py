from apps.llm.providers.base import ProviderKind


class Qwen(ProviderKind):
    name = "qwen"
    label = "Qwen"
    position = 7
    maker = "dashscope"
    default_url = "https://dashscope-intl.aliyuncs.com/compatible-mode/v1"

    takes_schema = False
    takes_documents = False
    optional_fields = ("thinking_budget",)
    embedding_batch_size = 10

    def limit_fields(self) -> tuple[str, ...]:
        # Only the first bounds thinking, and older models know only the second.
        return ("max_completion_tokens", "max_tokens")
