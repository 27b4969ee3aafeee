from django.apps import AppConfig


class TenancyConfig(AppConfig):
    name = "apps.tenancy"

    def ready(self) -> None:
        from apps.accounts import requirements
        from apps.outbox import consumers
        from apps.tenancy import invitations, sign_in_policy

        requirements.sources.append(sign_in_policy.terms_for)
        consumers.register(invitations.CONSUMER, consumers.Consumer(invitations.send, types=()))
