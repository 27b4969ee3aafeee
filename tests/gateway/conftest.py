from contextlib import ExitStack

import pytest

from tests.support.doors import Doors


@pytest.fixture
def doors_for():
    with ExitStack() as stack:
        yield lambda api: stack.enter_context(Doors(api))


@pytest.fixture
def key(api):
    return api.with_key("run")


@pytest.fixture
def doors(doors_for, key):
    return doors_for(key)
