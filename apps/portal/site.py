"""/admin/, the owners' portal. Access depends on the role in the workspace, not on `is_staff`."""

from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest
from django.template.response import TemplateResponse
from django.urls import include, path, re_path
from django.views.decorators.csrf import csrf_protect
from django.views.generic import RedirectView
from unfold.sites import UnfoldAdminSite

from apps.console.views import find
from apps.portal import menu, overview
from apps.portal.base import ScopedAdmin
from apps.tenancy.pages import actor_of
from apps.tenancy.roles import Action


class Portal(UnfoldAdminSite):
    index_title = "Overview"

    def register(self, model_or_iterable: Any, admin_class: Any = None, **options: Any) -> None:
        """Registers only a `ScopedAdmin`, since other packages' admins would show every tenant's rows."""
        if admin_class is not None and issubclass(admin_class, ScopedAdmin):
            super().register(model_or_iterable, admin_class, **options)

    def has_permission(self, request: HttpRequest) -> bool:
        return actor_of(request).can(Action.AUDIT)

    def get_sidebar_list(self, request: HttpRequest) -> list[dict[str, Any]]:
        return menu.groups(actor_of(request), request.path)

    def admin_view(self, view: Any, cacheable: bool = False) -> Any:
        def guarded(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
            if not self.has_permission(request):
                raise PermissionDenied
            return view(request, *args, **kwargs)

        return csrf_protect(guarded)

    def index(self, request: HttpRequest, extra_context: Any = None) -> Any:
        if (actor := actor_of(request)).workspace.is_management:
            template, context = "admin/tenant_overview.html", overview.of_tenant(actor)
        else:
            template, context = "admin/index.html", overview.of_workspace(actor)
        return TemplateResponse(
            request, template, {**self.each_context(request), "title": self.index_title, **context}
        )

    def get_urls(self) -> list[Any]:
        """Leaves out Django's autocomplete, history and password views, which ignore workspaces."""
        models = [
            path(f"{model._meta.app_label}/{model._meta.model_name}/", include(admin.urls))
            for model, admin in self._registry.items()
        ]
        labels = sorted({model._meta.app_label for model in self._registry})
        home = self.admin_view(lambda request, **kwargs: RedirectView.as_view(url="/admin/")(request))
        return [
            path("", self.admin_view(self.index), name="index"),
            path("find/", self.admin_view(find.index), name="find"),
            path("login/", home, name="login"),
            path("jsi18n/", self.admin_view(self.i18n_javascript), name="jsi18n"),
            *models,
            re_path(rf"^(?P<app_label>{'|'.join(labels)})/$", home, name="app_list"),
        ]
