import pytest

from tests.support.mcp import ERAS, Scripted, SdkServer
from tests.support.oauth import Authorizer, Guarded


@pytest.fixture
def crm():
    with Scripted() as upstream:
        yield upstream


@pytest.fixture(params=ERAS)
def real(request):
    with SdkServer(request.param) as upstream:
        yield upstream


@pytest.fixture
def authorizer():
    with Authorizer() as upstream:
        yield upstream


@pytest.fixture
def guarded(authorizer):
    with Guarded(authorizer) as upstream:
        yield upstream
