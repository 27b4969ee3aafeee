from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from apps.accounts.models import InstanceSignIn, SignIn, User, live_sign_ins, people
from apps.console import confirmations
from apps.console.presenters import consequences
from apps.portal.base import InstanceAdmin, ScopedAdmin
from apps.tenancy import supervision
from apps.tenancy.levels import Level
from apps.tenancy.pages import actor_of


def end_sessions(request: HttpRequest, user: User, *, back: str) -> None:
    actor = actor_of(request)
    sessions = live_sign_ins().filter(user=user).exclude(id=actor.sign_in_id)
    asked = consequences.of_ending_sessions(f"End all of {user}'s sessions?", sessions)
    ended = confirmations.carry_out(request, asked, lambda: supervision.end_sessions(actor, user), back=back)
    messages.success(request, f"Ended {ended} of {user}'s sessions.")


@admin.register(SignIn)
class SessionAdmin(ScopedAdmin):
    level = Level.BOTH
    purpose = (
        "Where this workspace's members are signed in now, and the apps that they have let in. "
        "Ending a session stops no run and no API key."
    )
    facts_template = "admin/session.html"
    list_display = ("user", "device", "may", "address", "last_active_at", "expires_at")
    list_filter = ("scope",)
    search_fields = ("user__email", "=address", "app")
    facts = (
        "user",
        "device",
        "may",
        "method",
        "address",
        "user_agent",
        "created_at",
        "last_active_at",
        "idle_until",
        "expires_at",
    )

    def may(self, session: SignIn) -> str:
        return session.may

    def get_queryset(self, request: HttpRequest) -> QuerySet[SignIn]:
        return supervision.members_sessions().order_by("-id")

    def open(self, request: HttpRequest, object_id: str) -> HttpResponse:
        session = self.row(request, object_id)
        if request.method != "POST":
            title, facts = f"A session of {session.user}", self.facts_of(session)
            return self.page(request, self.facts_template, title, original=session, facts=facts)
        asked = consequences.of_ending_sessions(
            f"End this session of {session.user}?", live_sign_ins().filter(id=session.id)
        )
        confirmations.carry_out(
            request, asked, lambda: supervision.end_session(actor_of(request), session), back=request.path
        )
        messages.success(request, "That session has ended.")
        return redirect(self.url("changelist"))


@admin.register(InstanceSignIn)
class EverySessionAdmin(InstanceAdmin, SessionAdmin):  # type: ignore[misc]
    purpose = "Where anyone is signed in to this instance now."

    def get_queryset(self, request: HttpRequest) -> QuerySet[SignIn]:
        return InstanceSignIn.objects.filter(id__in=live_sign_ins().values("id")).order_by("-id")


@admin.register(User)
class AccountAdmin(InstanceAdmin):
    purpose = (
        "Everyone who can sign in, in any tenant. Passwords and second factors are reset with the command "
        "“soit accounts”."
    )
    facts_template = "admin/account.html"
    list_display = ("email", "is_instance_admin", "mfa_since", "closes_at", "last_active_at")
    search_fields = ("email",)
    ordering = ("email",)
    facts = ("id", "created_at", "email_verified_at", "mfa_since", "closes_at")

    def get_queryset(self, request: HttpRequest) -> Any:
        return people().order_by("email")

    def open(self, request: HttpRequest, object_id: str) -> HttpResponse:
        if request.method != "POST":
            return super().open(request, object_id)
        end_sessions(request, self.row(request, object_id), back=request.path)
        return redirect(self.url("changelist"))
