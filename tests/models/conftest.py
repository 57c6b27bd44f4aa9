from copy import deepcopy

import pytest

from tests.models.spots import fit, untrained


@pytest.fixture(scope="session")
def fitted(backbone):
    """`photo` on attributes, before its first step. Do not change it."""
    return fit(untrained(backbone=backbone))


@pytest.fixture
def own(fitted):
    """A copy to change."""
    return deepcopy(fitted)
