"""/Groups. Members are kept as sets of ids, since the library's models of them are too slow for thousands."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from django.db.models import QuerySet
from scim2_models import (
    InvalidFilterException,
    InvalidValueException,
    MutabilityException,
    Path,
    PayloadTooLargeException,
    ResponseParameters,
    TooManyException,
)
from scim2_models.path import Comparison, FilterNode, LogicalExpr

from apps.scim import filters, reading, schemas
from apps.scim.collection import MAX_TESTED, Collection
from apps.scim.reading import Operation
from apps.tenancy.directory import groups as directory
from apps.tenancy.models import DirectoryGroup, DirectoryMember

#: In one request.
MAX_MEMBERS = 50_000
#: Entra ID can send one for each member that it removes.
MAX_OPERATIONS = 2000

_SAMPLE_MEMBER = {"value": "id", "display": "name", "type": "User", "$ref": "Users/id"}


class Groups(Collection[DirectoryGroup]):
    model = schemas.Group
    comparable = {
        **filters.COMMON,
        "displayname": filters.column("name_key"),
        "members.value": filters.related(
            lambda one: DirectoryMember.objects.filter(entry=one).values("group")
        ),
    }

    def rows(self) -> QuerySet[DirectoryGroup]:
        return DirectoryGroup.objects.all()

    def require_testable(self, rows: QuerySet[DirectoryGroup]) -> None:
        super().require_testable(rows)
        if DirectoryMember.objects.filter(group__in=rows).count() > 10 * MAX_TESTED:
            raise TooManyException(detail="This filter would have to test too many members. Use only eq.")

    def resources(self, rows: Sequence[DirectoryGroup]) -> list[schemas.Group]:
        members = _members_of(rows)
        return [_resource(row, members[row.id]) for row in rows]

    def show(self, rows: Sequence[DirectoryGroup], wanted: ResponseParameters[Any]) -> list[dict[str, Any]]:
        # What the library keeps of a sample is what is wanted of every member.
        shown = [schemas.dump(_resource(row, [_SAMPLE_MEMBER]), wanted) for row in rows]
        if shown and (sample := shown[0].get("members")):
            members = _members_of(rows)
            for group in shown:
                group["members"] = [{name: one[name] for name in sample[0]} for one in members[group["id"]]]
        return shown

    def put(self, row: DirectoryGroup | None, body: dict[str, Any]) -> DirectoryGroup:
        members = _ids_in(reading.lowered(body).get("members"))
        rest = {name: value for name, value in body.items() if name.lower() != "members"}
        group, row = reading.resource(schemas.Group, rest), row or DirectoryGroup()
        self.ignored += group.unknown_attributes
        self._save(row, group, members)
        return row

    def patch(self, row: DirectoryGroup, body: dict[str, Any]) -> None:
        members, others = directory.member_ids(row), []
        for operation in reading.operations(body, most=MAX_OPERATIONS):
            path = Path[schemas.Group](operation.path)
            if (binding := path.resolve()) is None or binding.field_name != "members":
                others.append(operation)
            elif binding.sub_field_name:
                raise MutabilityException(detail="A member cannot be changed. Remove it, and add another.")
            else:
                _change_members(members, operation, path.value_filter)
        group = schemas.Group(display_name=row.display_name, external_id=row.external_id or None)
        self.ignored += reading.patch(group, others)
        if group.members:
            raise InvalidValueException(detail="Change the members with the path `members`.")
        self._save(row, group, members)

    def delete(self, row: DirectoryGroup) -> None:
        directory.delete(self.author, self.tenant, row)

    def _save(self, row: DirectoryGroup, group: schemas.Group, members: set[str]) -> None:
        directory.save(
            self.author,
            self.tenant,
            row,
            display_name=reading.name(group.display_name, "displayName"),
            external_id=reading.name(group.external_id, "externalId", is_required=False),
            members=members,
        )


def _resource(row: DirectoryGroup, members: list[dict[str, str]]) -> schemas.Group:
    own = {"id": row.id, "displayName": row.display_name, "externalId": row.external_id or None}
    return schemas.Group.model_validate({**own, "members": members, "meta": schemas.meta("Group", row)})


def _members_of(rows: Sequence[DirectoryGroup]) -> dict[str, list[dict[str, str]]]:
    found, users = defaultdict(list), schemas.url("Users")
    places = DirectoryMember.objects.filter(group__in=rows).order_by("entry_id")
    for group_id, entry_id, name in places.values_list("group_id", "entry_id", "entry__user_name"):
        found[group_id].append(
            {"value": entry_id, "display": name, "type": "User", "$ref": f"{users}/{entry_id}"}
        )
    return found


def _change_members(members: set[str], operation: Operation, chosen: FilterNode | None) -> None:
    given = _ids_in(operation.value)
    if operation.op == "remove" and chosen is None and operation.value is not None:
        # RFC 7644 would have this remove everyone. Entra ID means the members that it lists.
        members -= given
    elif operation.op != "add":
        members -= set(members) if chosen is None else _ids_chosen_by(chosen)
    if operation.op != "remove":
        members |= given


def _ids_in(value: Any) -> set[str]:
    given = [] if value is None else value if isinstance(value, list) else [value]
    if len(given) > MAX_MEMBERS:
        raise PayloadTooLargeException(detail=f"Send at most {MAX_MEMBERS:,} members at a time.")
    ids = [reading.lowered(one).get("value") if isinstance(one, dict) else None for one in given]
    if not all(isinstance(one, str) for one in ids):
        raise InvalidValueException(detail="Each member is an object whose value is a user's id.")
    return set(map(str, ids))


def _ids_chosen_by(node: FilterNode) -> set[str]:
    if isinstance(node, LogicalExpr) and node.op == "or":
        return {one for term in node.terms for one in _ids_chosen_by(term)}
    if isinstance(node, Comparison) and node.op == "eq" and str(node.attr_path).lower() == "value":
        return {str(node.value)}
    raise InvalidFilterException(detail='Choose members by their ids, as in members[value eq "ID"].')
