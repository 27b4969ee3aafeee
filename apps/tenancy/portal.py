"""/admin/, the owners' portal. A role in the present workspace opens it, and no staff flag does."""

from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest
from django.urls import include, path
from django.views.decorators.csrf import csrf_protect
from django.views.generic import RedirectView
from unfold.sites import UnfoldAdminSite

from apps.tenancy.pages import actor_of
from apps.tenancy.roles import Action


class Portal(UnfoldAdminSite):
    index_title = "Overview"

    def has_permission(self, request: HttpRequest) -> bool:
        return actor_of(request).can(Action.AUDIT)

    def admin_view(self, view: Any, cacheable: bool = False) -> Any:
        def guarded(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
            if not self.has_permission(request):
                raise PermissionDenied
            return view(request, *args, **kwargs)

        return csrf_protect(guarded)

    def get_urls(self) -> list[Any]:
        """Only these: the stock look-up, history and password views know nothing of workspaces."""
        models = [
            path(f"{model._meta.app_label}/{model._meta.model_name}/", include(admin.urls))
            for model, admin in self._registry.items()
        ]
        labels = sorted({model._meta.app_label for model in self._registry})
        home = self.admin_view(lambda request, **kwargs: RedirectView.as_view(url="/admin/")(request))
        return [
            path("", self.admin_view(self.index), name="index"),
            path("login/", home, name="login"),
            *models,
            *(path(f"{label}/", home, {"app_label": label}, name="app_list") for label in labels),
        ]
