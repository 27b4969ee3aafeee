import pytest

from soit_client import Client


@pytest.fixture
def key(api):
    return api.with_key("run")


@pytest.fixture
def soit(key):
    with Client(key.url, key.token) as client:
        yield client
