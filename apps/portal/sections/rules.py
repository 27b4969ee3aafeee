from typing import Any

from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.template.loader import render_to_string

from apps.core.errors import SoitError
from apps.core.form_errors import message_for_a_page
from apps.manifests import packs
from apps.policy import arguments, conditions, observations
from apps.policy.models import Rule
from apps.portal.forms.rules import RuleForm
from apps.portal.sections.policy import TargetedAdmin
from apps.tenancy.pages import actor_of
from apps.tenancy.submissions import changed_nothing

_SHOWN_OBSERVATIONS = 50
_MAX_CONDITION = 4000


@admin.register(Rule)
class RuleAdmin(TargetedAdmin):
    purpose = "A rule denies a call, or makes it wait for approval. A denial wins."
    list_before_template = "admin/purpose_and_import.html"  # type: ignore[assignment]
    other_way = ("Or install a starter pack.", "admin:policy_rule_packs")
    form_template = "admin/rule.html"
    row_form = RuleForm
    list_display = ("name", "covers", "condition", "then")

    def routes(self) -> list[tuple[str, str, Any]]:
        return [
            *super().routes(),
            ("try/", "try", self.try_out),
            ("packs/", "packs", self.starter_packs),
            ("<object_id>/enforce/", "enforce", self.enforce),
        ]

    @admin.display(description="When")
    def condition(self, rule: Rule) -> str:
        """A description stands in for a condition that is too long for a list."""
        return rule.when if len(rule.when) <= 80 else rule.description or f"{rule.when[:80]}…"

    def then(self, rule: Rule) -> str:
        return f"{rule.get_action_display()}{' (only observing)' if rule.only_observes else ''}"

    def edit(self, request: HttpRequest, row: Any, title: str, **context: Any) -> HttpResponse:
        if row is not None and row.only_observes:
            actor = actor_of(request)
            newest = observations.observations_by(actor, row).order_by("-id")[:_SHOWN_OBSERVATIONS]
            context["observed"] = observations.shown(actor, row, list(newest))
            context["observed_counts"] = observations.counts_for(actor, row)
        return super().edit(request, row, title, **context)

    def enforce(self, request: HttpRequest, object_id: str) -> HttpResponse:
        actor, rule = actor_of(request), self.row(request, object_id)
        actor.require(self.needs)
        if request.method == "POST":
            try:
                enforced = observations.enforce(actor, rule, request.POST.get("seen", ""))
            except SoitError as error:
                messages.error(request, message_for_a_page(error))
            else:
                messages.success(request, f"{enforced} is enforced from the next call on.")
                for caution in self.cautions(actor, enforced):
                    messages.warning(request, caution)
        return redirect(self.url("change", rule.id))

    def try_out(self, request: HttpRequest) -> HttpResponse:
        """Takes the form as it is being filled in, and answers with the parts that its script replaces."""
        (actor := actor_of(request)).require(self.needs)
        changed_nothing(request)
        builder = RuleForm(actor, None, request.POST).builder
        rule = builder.covered
        rule.name, rule.when = "this", builder.source.strip() or "true"
        rule.action = request.POST.get("action") or Rule.Action.DENY
        problem = builder.problem or _problem_with(rule)
        tried = {"problem": problem, "trials": [] if problem else list(builder.recent.try_out(rule))}
        return JsonResponse(
            {
                "when": None if builder.problem else builder.source,
                "sentences": render_to_string(
                    "admin/rule_sentences.html", {"builder": builder, "editable": True}
                ),
                "trial": render_to_string("admin/rule_trial.html", tried),
            }
        )

    def starter_packs(self, request: HttpRequest) -> HttpResponse:
        if request.method == "POST":
            (actor := actor_of(request)).require(self.needs)
            pack = packs.find(request.POST.get("pack", ""))
            try:
                report = packs.install(actor, pack)
            except SoitError as error:
                messages.error(request, f"{pack.title} was not installed. {message_for_a_page(error)}")
            else:
                messages.success(
                    request, f"{pack.title} is installed. Its new rules only observe until you enforce them."
                )
                for warning in packs.worth_telling(report):
                    messages.warning(request, f"About one or more of its rules: {warning}")
            return redirect(request.path)
        present = {rule.name: rule for rule in Rule.objects.all()}
        shown = [
            (pack, [(rule, present.get(rule["name"])) for rule in pack.rules]) for pack in packs.every_pack()
        ]
        return self.page(request, "admin/starter_packs.html", "Starter packs", packs=shown)


def _problem_with(rule: Rule) -> str:
    if len(rule.when) > _MAX_CONDITION:
        return f"A condition has at most {_MAX_CONDITION:,} characters."
    return conditions.problem_with(rule.when) or arguments.problem_with(rule)
