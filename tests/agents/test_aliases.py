import re

from hypothesis import given
from hypothesis import strategies as st

from apps.agents.aliases import aliases_for


def test_a_legal_and_unique_name_is_kept():
    assert aliases_for({"tool:http:refund": "refund"}) == {"tool:http:refund": "refund"}


@given(st.dictionaries(st.text(min_size=1), st.text("ab._-9é", min_size=1, max_size=70), max_size=8))
def test_aliases_are_legal_and_distinct_in_any_order(names):
    aliases = aliases_for(names)

    assert all(re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}", alias) for alias in aliases.values())
    assert len(set(aliases.values())) == len(names)
    assert aliases == aliases_for(dict(reversed(names.items())))


def test_a_server_and_a_tool_whose_names_join_to_65_characters_get_a_stable_alias():
    names = {f"mcp_tool:{'s' * 31}:{'t' * 31}{end}": f"{'s' * 31}__{'t' * 31}{end}" for end in "12"}

    first, second = aliases_for(names).values()

    assert (len(first), len(second), first == second) == (64, 64, False)
    assert first in aliases_for(dict(list(names.items())[:1])).values()
