"""The base class for lists of the ledger's rows, which must open as quickly with millions as with a few."""

from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, ClassVar

from django.contrib.admin import AllValuesFieldListFilter
from django.core.paginator import Paginator
from django.db.models import Count, Q, QuerySet, Sum
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from apps.core.drf.serializers import validated
from apps.core.errors import SoitError
from apps.ledger.models import CostEntry
from apps.observe.costs import reports
from apps.policy.budgets import exact
from apps.portal.base import ScopedAdmin
from apps.tenancy.pages import actor_of

#: At most this many rows are added up one by one.
MOST_ADDED_UP = 2000
#: The filters of a list that the stored sums of costs have too, each with its name there.
_OF_THE_SUMS = {"created_at__gte": "from", "created_at__lt": "to", "source_kind": "source_kind"}


@dataclass(frozen=True)
class Totals:
    rows: int
    noun: str
    #: True if the list has more rows than were added up.
    is_partial: bool
    amount: Decimal
    unpriced: int
    this_month: str
    #: For a partial list, the report of all costs under its filters, if the stored sums can give one.
    whole: dict[str, Any] | None


class _KnownValues(AllValuesFieldListFilter):
    def __init__(
        self, field: Any, request: Any, params: Any, model: Any, model_admin: Any, field_path: str
    ) -> None:
        super().__init__(field, request, params, model, model_admin, field_path)
        self.lookup_choices = model_admin.filter_choices[field_path]


class LedgerAdmin(ScopedAdmin):
    """A list whose rows each open their run's page in the console. It never counts all of its rows."""

    change_list_template = "admin/ledger_list.html"
    show_full_result_count = False
    list_max_show_all = 0
    #: For a list with a total, the column of `CostEntry` that holds its rows' ids.
    costs_by = ""
    #: The choices of each filter whose column has none. Django would read every row to find them.
    filter_choices: ClassVar[dict[str, tuple[str, ...]]] = {}

    def get_list_filter(self, request: HttpRequest) -> Any:
        return [
            (name, _KnownValues) if name in self.filter_choices else name
            for name in map(str, self.list_filter)
        ]

    def open(self, request: HttpRequest, object_id: str) -> HttpResponse:
        row = self.row(request, object_id)
        return redirect("console:run", getattr(row, "run_id", row.id))

    def get_paginator(
        self, request: HttpRequest, queryset: Any, per_page: int, *args: Any, **kwargs: Any
    ) -> Any:
        asked, paginator = request.GET.get("p", ""), Paginator(queryset, per_page)
        page = int(asked) if asked.isascii() and asked.isdigit() and len(asked) < 10 else 1
        # One row beyond the page tells whether there is another.
        paginator.count = queryset.order_by("-id").values("id")[: max(page, 1) * per_page + 1].count()
        return paginator

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        listed: Any = super().get_changelist_instance(request)
        listed.full_result_count = listed.result_count or int(listed.root_queryset.exists())
        if self.costs_by and listed.result_count:
            listed.totals = self._totals(request, listed.queryset)
        return listed

    def _totals(self, request: HttpRequest, rows: QuerySet[Any]) -> Totals:
        newest = rows.order_by("-id").values("id")
        count = newest[: MOST_ADDED_UP + 1].count()
        sums = CostEntry.objects.filter(**{f"{self.costs_by}__in": newest[:MOST_ADDED_UP]}).aggregate(
            total=Sum("amount"), unpriced=Count("id", filter=Q(amount=None))
        )
        return Totals(
            rows=min(count, MOST_ADDED_UP),
            noun=str(self.opts.verbose_name if count == 1 else self.opts.verbose_name_plural),
            is_partial=count > MOST_ADDED_UP,
            amount=exact(sums["total"]),
            unpriced=sums["unpriced"],
            this_month=_report(request, reports.this_month())["total"],
            whole=_report_for_the_list(request) if count > MOST_ADDED_UP else None,
        )


def _report(request: HttpRequest, filters: dict[str, str]) -> dict[str, Any]:
    return reports.report(actor_of(request), validated(reports.CostQuery, {"limit": 1, **filters}))


def _report_for_the_list(request: HttpRequest) -> dict[str, Any] | None:
    # The page and the order narrow nothing.
    given = {name: value for name, value in request.GET.dict().items() if value and name not in ("p", "o")}
    if given.keys() <= _OF_THE_SUMS.keys():
        with suppress(SoitError):
            report = _report(request, {_OF_THE_SUMS[name]: value for name, value in given.items()})
            return None if report["incomplete_days"] else report
    return None
