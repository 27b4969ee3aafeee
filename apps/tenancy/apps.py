from django.apps import AppConfig


class TenancyConfig(AppConfig):
    name = "apps.tenancy"

    def ready(self) -> None:
        from apps.accounts import models, requirements
        from apps.outbox import consumers
        from apps.tenancy import definitions, invitations, mappings, recovery, sign_in_policy
        from apps.tenancy.directory import tokens

        requirements.sources.append(sign_in_policy.terms_for)
        models.on_password_set_by_operator.append(recovery.end_keys_after_reset_by_operator)
        definitions.dependants.append(mappings.mappings_to)
        recovery.on_takeover.append(tokens.revoke_made_by)
        consumers.register(invitations.CONSUMER, consumers.Consumer(invitations.send, types=()))
