import pytest

from tests.support.mcp import ERAS, Scripted, SdkServer
from tests.support.oauth import Authorizer, Guarded


@pytest.fixture
def crm():
    with Scripted() as far_side:
        yield far_side


@pytest.fixture(params=ERAS)
def real(request):
    with SdkServer(request.param) as far_side:
        yield far_side


@pytest.fixture
def authorizer():
    with Authorizer() as far_side:
        yield far_side


@pytest.fixture
def guarded(authorizer):
    with Guarded(authorizer) as far_side:
        yield far_side
