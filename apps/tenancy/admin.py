from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from apps.tenancy import members
from apps.tenancy.actors import Actor
from apps.tenancy.forms import GroupForm, InvitationForm, MemberForm
from apps.tenancy.models import Group, Invitation, Membership
from apps.tenancy.pages import actor_of
from apps.tenancy.portal_pages import EditableAdmin
from apps.tenancy.roles import Action


@admin.register(Membership)
class MemberAdmin(EditableAdmin):
    purpose = "The people in this workspace. Adding one gives you an invitation link to pass on."
    row_form = MemberForm
    needs = Action.MANAGE_MEMBERS
    removal = "Remove"
    removal_effect = "They lose access at once, and their API keys and open invitations stop working."
    list_display = ("user", "role", "created_at")
    list_filter = ("role",)
    search_fields = ("user__email",)
    ordering = ("user__email",)

    def add(self, request: HttpRequest) -> HttpResponse:
        actor_of(request).require(self.needs)
        return redirect("admin:tenancy_invitation_add")

    def saved(self, request: HttpRequest, result: Any) -> HttpResponse:
        response = super().saved(request, result)
        has_left_the_admin = result == actor_of(request).membership and not Actor(result).can(Action.AUDIT)
        return redirect("console:agents") if has_left_the_admin else response

    def remove(self, actor: Actor, row: Membership) -> None:
        members.remove_member(actor, row)


@admin.register(Group)
class GroupAdmin(EditableAdmin):
    purpose = "Named sets of members. A rule can name one as its approvers, and a budget can cover one."
    row_form = GroupForm
    needs = Action.MANAGE_MEMBERS
    list_display = ("name", "description", "size")
    search_fields = ("name",)

    def size(self, group: Group) -> int:
        return len(group.members)


@admin.register(Invitation)
class InvitationAdmin(EditableAdmin):
    purpose = "Invitations that nobody has accepted yet. Each link works once, for 14 days."
    row_form = InvitationForm
    needs = Action.MANAGE_MEMBERS
    removal = "Withdraw"
    removal_effect = "Its link stops working."
    list_display = ("email", "role", "expires_at")
    ordering = ("-id",)

    def open(self, request: HttpRequest, object_id: str) -> HttpResponse:
        row = self.row(request, object_id)
        facts = [("Role", row.role), ("Invited by", row.invited_by), ("Expires", row.expires_at)]
        delete_url = self.has_add_permission(request) and self.url("delete", row.id)
        return self.page(
            request, "admin/facts.html", str(row), facts=facts, delete_url=delete_url, removal=self.removal
        )

    def saved(self, request: HttpRequest, result: Any) -> HttpResponse:
        return self.page(request, "admin/invited.html", f"Invited {result.invitation}", link=result.url)

    def remove(self, actor: Actor, row: Invitation) -> None:
        members.withdraw_invitation(actor, row)
