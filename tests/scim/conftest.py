import pytest

from tests.support.scim import Provider


@pytest.fixture
def idp(empty):
    return Provider(empty)
