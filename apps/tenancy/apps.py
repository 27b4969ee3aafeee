from django.apps import AppConfig
from django.contrib.admin import apps as admin_apps


class TenancyConfig(AppConfig):
    name = "apps.tenancy"
    default = True


class PortalConfig(admin_apps.AdminConfig):
    default = False
    default_site = "apps.tenancy.portal.Portal"
