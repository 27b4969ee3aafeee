from datetime import date, timedelta
from typing import Any

from soit_site.functions import Context, Function, FunctionError


def add_working_days(arguments: dict[str, Any], context: Context) -> dict[str, str]:
    try:
        day = date.fromisoformat(arguments["start"])
    except ValueError:
        raise FunctionError("Give the start as YYYY-MM-DD.") from None
    for _ in range(int(arguments["days"])):
        day += timedelta(days={4: 3, 5: 2}.get(day.weekday(), 1))
    return {"date": day.isoformat()}


WORKING_DAYS = Function(
    description="Find the date that lies some working days after another.",
    run=add_working_days,
    input_schema={
        "type": "object",
        "properties": {
            "start": {"type": "string"},
            "days": {"type": "integer", "minimum": 0, "maximum": 1000},
        },
        "required": ["start", "days"],
    },
    effect="read",
)
