import pytest

from tests.support.knowledge import Base, add_embedder
from tests.support.upstream import Upstream


@pytest.fixture
def base(api):
    return Base.create(api)


@pytest.fixture
def embedder(api):
    with Upstream() as upstream:
        add_embedder(api, upstream)
        yield upstream


@pytest.fixture
def hybrid(api, embedder):
    return Base.create(api, embedding_model="embedder")
