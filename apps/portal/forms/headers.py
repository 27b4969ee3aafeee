"""A definition's request headers, as the rows of a form."""

from typing import Any

from apps.core.forms import Column, Rows


def header_rows(secrets: list[str], **options: Any) -> Rows:
    return Rows(
        Column("name", "Name"),
        Column("value", "Value, or the secret's prefix"),
        Column("secret", "Secret", [("", "None"), *((name, name) for name in secrets)]),
        **options,
    )


def as_rows(headers: dict[str, Any]) -> list[dict[str, str]]:
    return [
        {"name": name, "value": value, "secret": ""}
        if isinstance(value, str)
        else {"name": name, "value": value.get("prefix", ""), "secret": value["secret_id"]}
        for name, value in headers.items()
    ]


def as_headers(rows: list[dict[str, str]]) -> dict[str, Any]:
    return {row["name"]: _value_of(row) for row in rows}


def _value_of(row: dict[str, str]) -> Any:
    if not row["secret"]:
        return row["value"]
    return {"secret_id": row["secret"], **({"prefix": row["value"]} if row["value"] else {})}
