"""Base classes for /admin/: Django's change list, with forms that call service functions."""

from typing import Any, ClassVar

from django.contrib import messages
from django.contrib.admin.utils import label_for_field, unquote
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import path, reverse
from django.utils.text import capfirst
from unfold.admin import ModelAdmin

from apps.console import confirmations
from apps.console.forms.base import RowForm
from apps.console.presenters import removals
from apps.core.errors import not_found
from apps.core.forms import Lines
from apps.tenancy import definitions
from apps.tenancy.actors import Actor
from apps.tenancy.levels import Level
from apps.tenancy.models import Named
from apps.tenancy.pages import SCOPED_PREFIXES, actor_of
from apps.tenancy.roles import Action
from apps.tenancy.submissions import changed_nothing


class ScopedAdmin(ModelAdmin):
    """A read-only list. Each row opens as a table of the fields named in `facts`."""

    #: A description of the section, shown above its list.
    purpose = ""
    facts: ClassVar[tuple[str, ...]] = ()
    #: True if the section is a single page, instead of a list with a page for each row.
    is_one_page = False
    facts_template = "admin/facts.html"
    level: ClassVar[Level] = Level.WORKSPACE

    actions = None
    ordering: ClassVar[Any] = ("-id",)
    list_per_page = 50
    list_before_template: Any = "admin/purpose.html"

    def get_urls(self) -> list[Any]:
        prefix = f"{self.opts.app_label}_{self.opts.model_name}"
        return [
            path(route, self.admin_site.admin_view(self._at_its_level(view)), name=f"{prefix}_{name}")
            for route, name, view in self.routes()
            if not (route and self.is_one_page)
        ]

    def _at_its_level(self, view: Any) -> Any:
        def checked(request: HttpRequest, **kwargs: Any) -> Any:
            self.level.require(actor_of(request).workspace)
            return view(request, **kwargs)

        return checked

    def routes(self) -> list[tuple[str, str, Any]]:
        return [("", "changelist", self.changelist_view), ("<object_id>/change/", "change", self.open)]

    def has_module_permission(self, request: HttpRequest) -> bool:
        return True

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return actor_of(request).can(Action.AUDIT)

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        # Django would filter on any column, which would let hashes be guessed a character at a time.
        name, _, test = lookup.partition("__")
        if test in ("gte", "lt"):
            return name == "created_at" and name in self.list_filter and value.startswith("2")
        return name in self.list_filter and name != "created_at" and test in ("", "exact")

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        return super().changelist_view(request, {"title": str(capfirst(self.opts.verbose_name_plural))})

    def open(self, request: HttpRequest, object_id: str) -> HttpResponse:
        row = self.row(request, object_id)
        return self.page(request, self.facts_template, str(row), original=row, facts=self.facts_of(row))

    def facts_of(self, row: Any) -> list[tuple[str, Any]]:
        return [(str(label_for_field(name, self.model)), getattr(row, name)) for name in self.facts]

    def row(self, request: HttpRequest, object_id: str) -> Any:
        if (row := self.get_queryset(request).filter(id=unquote(object_id)).first()) is None:
            raise not_found(str(self.opts.verbose_name), object_id)
        return row

    def url(self, name: str, *args: str) -> str:
        return reverse(f"admin:{self.opts.app_label}_{self.opts.model_name}_{name}", args=args)

    def page(self, request: HttpRequest, template: str, title: str, **context: Any) -> HttpResponse:
        shared = {"opts": self.opts, "title": title, "list_url": self.url("changelist")}
        return TemplateResponse(
            request, template, {**self.admin_site.each_context(request), **shared, **context}
        )


class EditableAdmin(ScopedAdmin):
    """A list whose rows can be added, changed and removed by actors who may do `needs`."""

    row_form: ClassVar[type[RowForm]]
    needs = Action.GOVERN
    form_template = "admin/form.html"
    removal = "Delete"
    #: The fields that query parameters may prefill. For a list field, the value is appended.
    prefillable: ClassVar[tuple[str, ...]] = ()

    def get_ordering(self, request: HttpRequest) -> Any:
        return ("name",) if issubclass(self.model, Named) else self.ordering

    def routes(self) -> list[tuple[str, str, Any]]:
        return [
            *super().routes(),
            ("add/", "add", self.add),
            ("<object_id>/delete/", "delete", self.confirm_removal),
        ]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return actor_of(request).can(self.needs)

    def add(self, request: HttpRequest) -> HttpResponse:
        actor_of(request).require(self.needs)
        return self.edit(request, None, f"Add {self.opts.verbose_name}")

    def open(self, request: HttpRequest, object_id: str) -> HttpResponse:
        row = self.row(request, object_id)
        delete_url = self.url("delete", row.id) if self.is_removable(row) else None
        return self.edit(
            request, row, str(row), original=row, delete_url=delete_url, facts=self.facts_of(row)
        )

    def is_removable(self, row: Any) -> bool:
        return True

    def edit(self, request: HttpRequest, row: Any, title: str, **context: Any) -> HttpResponse:
        editable, is_post = self.may_edit(request, row), request.method == "POST"
        if is_post and not editable:
            raise PermissionDenied
        form = self.row_form(actor_of(request), row, request.POST if is_post else None)
        if editable and not is_post:
            context["suggested"] = self._prefill(request, form)
        if is_post and "_try" in request.POST:
            changed_nothing(request)
            context |= self.preview(request, form)
        elif is_post and confirmations.submit(request, form):
            return self.saved(request, form.result)
        for field in form.fields.values():
            field.disabled |= not editable
        context |= {"form": form, "editable": editable, "removal": self.removal}
        return self.page(request, self.form_template, title, **context)

    def _prefill(self, request: HttpRequest, form: RowForm) -> list[tuple[str, Any]]:
        """Prefills the form from the query string, and returns the values that it appended to lists.

        The page points those values out, because anyone may have written the link.
        """
        added = []
        for name in self.prefillable:
            if not (value := request.GET.get(name, "")[:300]):
                continue
            if not isinstance(form.fields[name], Lines):
                form.prefilled[name] = form.initial.get(name, value)
            elif value not in (present := form.initial.get(name) or []):
                form.prefilled[name] = [*present, value]
                added.append((value, form[name].label))
        return added

    def may_edit(self, request: HttpRequest, row: Any) -> bool:
        return self.has_add_permission(request)

    def preview(self, request: HttpRequest, form: RowForm) -> dict[str, Any]:
        """Previews what saving the form would do, and returns extra context for the page."""
        return {}

    def saved(self, request: HttpRequest, result: Any) -> HttpResponse:
        messages.success(request, f"Saved {result}.")
        for caution in self.cautions(actor_of(request), result):
            messages.warning(request, caution)
        back = request.GET.get("next", "")
        is_ours = back.startswith(SCOPED_PREFIXES) and back.isprintable()
        return redirect(back if is_ours else self.after_saving(request, result))

    def after_saving(self, request: HttpRequest, result: Any) -> str:
        return self.url("changelist")

    def cautions(self, actor: Actor, row: Any) -> list[str]:
        """Returns warnings about a row that was saved but will not work yet."""
        return []

    def confirm_removal(self, request: HttpRequest, object_id: str) -> HttpResponse:
        actor, row = actor_of(request), self.row(request, object_id)
        actor.require(self.needs)
        name, asked = str(row), removals.of_removing(actor, row, self.removal)
        confirmations.carry_out(
            request, asked, lambda: self.remove(actor, row), back=self.url("change", row.id)
        )
        messages.success(request, f"Removed {name}.")
        return redirect(self.url("changelist"))

    def remove(self, actor: Actor, row: Any) -> None:
        definitions.delete(actor, row, self.needs)


class InstanceAdmin(ScopedAdmin):
    """A section that shows every tenant's rows, so only an instance admin may open it."""

    level = Level.BOTH

    def routes(self) -> list[tuple[str, str, Any]]:
        return [(route, name, self._guarded(view)) for route, name, view in super().routes()]

    def _guarded(self, view: Any) -> Any:
        def guarded(request: HttpRequest, **kwargs: Any) -> Any:
            actor_of(request).require_instance_admin()
            return view(request, **kwargs)

        return guarded


class TenantAdmin(EditableAdmin):
    """A page of tenant-wide settings, which only an instance admin may change."""

    is_one_page = True

    def has_add_permission(self, request: HttpRequest) -> bool:
        return actor_of(request).is_instance_admin
