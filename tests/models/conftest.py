from copy import deepcopy

import pytest

from tests.models.spots import fit, noise, untrained


@pytest.fixture(scope="session")
def fitted(backbone):
    """`photo` on attributes, before its first step. Do not change it."""
    return fit(untrained(backbone=backbone))


@pytest.fixture
def own(fitted):
    """A copy to change."""
    return deepcopy(fitted)


@pytest.fixture(scope="session")
def confined(fitted):
    """Its second group is confined to the middle."""
    method = deepcopy(fitted)
    masks, need = method.nets.generator.edit_masks, method.nets.generator.need
    masks.confined[2:], masks.objects[2:], masks.effects[2:] = 1, 0, 1e-3
    masks.effects[2:, 1:7, 1:7] = 1
    need.weight[:], need.bias[:] = 0, 1  # every source needs all of its flow
    return method


@pytest.fixture(scope="session")
def warping(confined):
    """As if its flow had learnt."""
    method = deepcopy(confined)
    head = method.nets.generator.flow_head
    head.conv.weight += 0.3 * noise(*head.conv.weight.shape)
    head.embedding.weight[:, 1] = 0.1
    return method
