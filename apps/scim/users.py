"""/Users."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from django.db.models import QuerySet
from scim2_models import InvalidValueException, ResponseParameters

from apps.core.data.documents import is_small
from apps.scim import filters, lenient, reading, schemas
from apps.scim.collection import Collection
from apps.tenancy.directory import users as directory
from apps.tenancy.models import DirectoryMember, DirectoryUser

MAX_BYTES = 32 * 1024
MAX_OPERATIONS = 200


class Users(Collection[DirectoryUser]):
    model = schemas.User
    comparable = {
        **filters.COMMON,
        "username": filters.column("name_key"),
        "active": filters.column("is_active"),
        "emails.value": filters.among_lines("all_emails"),
        "groups.value": filters.related(
            lambda one: DirectoryMember.objects.filter(group=one).values("entry")
        ),
    }

    def rows(self) -> QuerySet[DirectoryUser]:
        return directory.present()

    def resources(self, rows: Sequence[DirectoryUser]) -> list[schemas.User]:
        groups = defaultdict(list)
        places = DirectoryMember.objects.filter(entry__in=rows).order_by("group_id")
        for entry_id, group_id, name in places.values_list("entry_id", "group_id", "group__display_name"):
            groups[entry_id].append(
                {"value": group_id, "display": name, "$ref": schemas.url("Groups", group_id)}
            )
        return [
            schemas.User.model_validate(
                {**row.attributes, "id": row.id, "meta": schemas.meta("User", row), "groups": groups[row.id]}
            )
            for row in rows
        ]

    def show(self, rows: Sequence[DirectoryUser], wanted: ResponseParameters[Any]) -> list[dict[str, Any]]:
        return [schemas.dump(one, wanted) for one in self.resources(rows)]

    def put(self, row: DirectoryUser | None, body: dict[str, Any]) -> DirectoryUser:
        # Okta sends back the groups that it has read, which may be many.
        _require_small({**body, "groups": None})
        user, left_out = lenient.user(body)
        row = row or DirectoryUser()
        if user.active is None:
            user.active = row.is_active
        self.ignored += left_out
        self._save(row, user)
        return row

    def patch(self, row: DirectoryUser, body: dict[str, Any]) -> None:
        operations = reading.operations(body, most=MAX_OPERATIONS)
        _require_small([one.value for one in operations])
        user, left_out = lenient.patched(row.attributes, operations)
        self.ignored += left_out
        self._save(row, user)

    def delete(self, row: DirectoryUser) -> None:
        directory.delete(self.author, self.tenant, row)

    def _save(self, row: DirectoryUser, user: schemas.User) -> None:
        reading.name(user.user_name, "userName")
        reading.name(user.external_id, "externalId", is_required=False)
        if user.password is not None:
            self.ignored.append("password")
            user.password = None
        attributes = user.model_dump(mode="json")
        del attributes["schemas"]
        _require_small(attributes)
        directory.save(self.author, self.tenant, row, attributes, self.ignored)


def _require_small(value: Any) -> None:
    if not is_small(value, MAX_BYTES):
        raise InvalidValueException(
            detail=f"A user can be at most {MAX_BYTES // 1024} KiB. Map fewer attributes."
        )
