import pkgutil
from importlib import import_module

from django.contrib.admin import apps as admin_apps

from apps.portal import sections


class PortalConfig(admin_apps.SimpleAdminConfig):
    """Takes the place of `django.contrib.admin`, and registers only the portal's own sections."""

    default_site = "apps.portal.site.Portal"

    def ready(self) -> None:
        super().ready()
        for module in pkgutil.iter_modules(sections.__path__):
            import_module(f"{sections.__name__}.{module.name}")

        from apps.console.search import sources
        from apps.portal import search

        sources.append(search.find)
