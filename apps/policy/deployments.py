"""A deployment, as models describe it to the code that chooses among them."""

from typing import NamedTuple


class Deployment(NamedTuple):
    """One of the places where a model is served."""

    key: str
    ref: str
    #: Such as `openai/gpt-6`: the provider, and its name for the model. The ledger records it.
    name: str
    weight: int
    #: These two are for its target to find it by.
    place: int
    matched: str = ""
