from typing import Any

from apps.llm.providers.base import ProviderKind


class DeepSeek(ProviderKind):
    name = "deepseek"
    label = "DeepSeek"
    position = 6
    maker = "deepseek"
    default_url = "https://api.deepseek.com/v1"

    takes_schema = False
    takes_documents = False

    def complete_message(self, message: dict[str, Any]) -> None:
        # DeepSeek refuses a turn with tool calls but without this field, such as a turn by another model.
        if message.get("tool_calls") and not isinstance(message.get("reasoning_content"), str):
            message["reasoning_content"] = ""
