import pytest

from tests.support.far_side import FarSide
from tests.support.knowledge import Base, add_embedder


@pytest.fixture
def base(api):
    return Base.create(api)


@pytest.fixture
def embedder(api):
    with FarSide() as far_side:
        add_embedder(api, far_side)
        yield far_side


@pytest.fixture
def hybrid(api, embedder):
    return Base.create(api, embedding_model="embedder")
