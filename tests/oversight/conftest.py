import pytest

from apps.core.scope import unscoped
from apps.ops import clock
from apps.oversight.models import SiemStream
from tests.support.siem import Siem


@pytest.fixture(autouse=True)
def quick_clock(server, monkeypatch):
    monkeypatch.setattr(clock, "LONGEST_TICK_SECONDS", 0.1)
    yield
    # Their receivers have gone, and another test's server may be given the same port.
    with unscoped():
        SiemStream.objects.filter(url__startswith="http://127.0.0.1").delete()


@pytest.fixture
def siem():
    with Siem() as receiver:
        yield receiver
