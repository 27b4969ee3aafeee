from django.apps import AppConfig
from django.contrib.admin import apps as admin_apps


class TenancyConfig(AppConfig):
    name = "apps.tenancy"
    default = True

    def ready(self) -> None:
        from apps.accounts import terms
        from apps.outbox import consumers
        from apps.tenancy import invitations, sign_in_policy

        terms.sources.append(sign_in_policy.terms_for)
        consumers.register(invitations.CONSUMER, consumers.Consumer(invitations.send, types=()))


class PortalConfig(admin_apps.AdminConfig):
    default = False
    default_site = "apps.tenancy.portal.Portal"
