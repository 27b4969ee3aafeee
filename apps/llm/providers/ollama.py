from apps.llm.providers.base import ProviderKind


class Ollama(ProviderKind):
    name = "ollama"
    label = "Ollama"
    position = 8
    default_url = "http://127.0.0.1:11434/v1"
    needs_credential = False
    is_free = True

    takes_documents = False
    may_omit_think_opening = True
