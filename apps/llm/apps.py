from django.apps import AppConfig


class LlmConfig(AppConfig):
    name = "apps.llm"

    def ready(self) -> None:
        from apps import ports
        from apps.ledger.access.targets import tables
        from apps.ledger.models import StepType
        from apps.llm import offers, requests, signatures, targets
        from apps.llm.models import Model, users_of
        from apps.policy import arguments
        from apps.tenancy import changes, workspaces
        from apps.tenancy.definitions import dependants

        dependants.append(users_of)
        tables["model"] = Model
        changes.listeners.append(offers.update_copies)
        workspaces.by_workspace.append(offers.are_for_chosen_workspaces)
        ports.register_direct(StepType.MODEL, targets.resolve, requests.read_request, targets.fallbacks_of)
        arguments.sources.append(signatures.signatures)
