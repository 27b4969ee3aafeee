import pytest

from apps.accounts.models import Strike
from tests.support.apps import App


@pytest.fixture(autouse=True)
def no_attempts_carry_over(server):
    """Every test comes from the same address."""
    yield
    Strike.objects.all().delete()


@pytest.fixture
def app(server):
    return App(server)
