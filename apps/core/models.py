import json
from typing import Any, ClassVar, Self

from django.db import models, transaction
from django.utils import timezone

from apps.core.crypto.fields import check_unique, needs_unique_check
from apps.core.db import bulk  # noqa: F401  It registers the lookup `among`.
from apps.core.http import precedence
from apps.core.ids import new_id


class Row(models.Model):
    """A row whose id is a ULID behind a prefix. It has its id from the start, and sorts by age."""

    id_prefix: ClassVar[str]

    id = models.CharField(primary_key=True, max_length=40, editable=False)
    created_at = models.DateTimeField("created", default=timezone.now, editable=False)

    class Meta:
        abstract = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if not args and not self.id:
            self.id = new_id(self.id_prefix)

    def __hash__(self) -> int:
        """The same hash as Django's, without its five function calls."""
        return hash(self.id)

    def save(self, **kwargs: Any) -> None:
        if not (self._state.adding and needs_unique_check(self)):
            return super().save(**kwargs)
        with transaction.atomic():
            super().save(**kwargs)
            return check_unique(self)

    @classmethod
    def from_db(cls, *args: Any, **kwargs: Any) -> Self:
        precedence.give_way()
        return super().from_db(*args, **kwargs)

    @property
    def audit_name(self) -> str:
        """What audit events call the row. They cannot be erased, so it must not be content."""
        return str(self)


class JSONText(models.Field[Any, Any]):
    """JSON kept as written. PostgreSQL's jsonb reorders keys, respells numbers and refuses NUL."""

    def get_internal_type(self) -> str:
        return "TextField"

    def from_db_value(self, value: str | None, *_: Any) -> Any:
        return None if value is None else json.loads(value)

    def get_prep_value(self, value: Any) -> str | None:
        return None if value is None else json.dumps(value, separators=(",", ":"))

    def value_to_string(self, obj: models.Model) -> Any:
        return self.value_from_object(obj)
