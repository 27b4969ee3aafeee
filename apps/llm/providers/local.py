from apps.llm.providers.base import ProviderKind


class Local(ProviderKind):
    name = "local"
    label = "Local embedding models, run by SOIT itself"
    position = 99
    model_kinds = ("embedding",)
    needs_credential = False
    is_free = True
    runs_in_process = True

    usually_has_responses_api = None
    takes_openai_embeddings = False
