"""Augmenting what the discriminator sees."""

from pathlib import Path

import pytest
import torch
from ganshift.learning.augment import augment

from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware
from ganshift.training.learner import Learner
from tests.support import loader_of, random_batch, small_setup, tiny


@pytest.mark.parametrize(
    ("words", "chance"),
    [
        ((), 0),
        (("--DATASET_SAMPLED", 10), 0),
        (("--DATASET_SAMPLED", 10, "--set", "train.augment=0.4"), 0.4),
        (("--DATASET_SAMPLED", 10, "--recipe", "stargan2"), 0),
    ],
)
def test_it_is_on_only_where_it_is_asked_for(words, chance):
    assert loader_of(*words).settings.train.augment == chance


def test_a_run_that_began_with_it_goes_on_with_it(cli, photos):
    cli(*tiny(photos, "run", "--eval_every", 0, "--stop_at", 1, "--set", "train.augment=0.4"))
    cli(*tiny(photos, "run", "--eval_every", 0, "--stop_at", 2))
    assert "augment: 0.4" in Path("run/config-lock.yaml").read_text()


def test_only_the_discriminator_sees_it():
    def losses(chance):
        arch, settings = small_setup({"train.augment": chance, "train.lr": 1e-30, "loss.content": 1})
        return Learner(arch, settings, Hardware(precision="fp64"), ProcessGroup()).step(
            random_batch(arch, 1), 1
        )

    with_it, without = losses(0.8), losses(0)
    changed = {name for name in without if with_it[name] != without[name]}
    assert changed == {"d/real", "d/fake", "d/r1", "g/adversarial"}


def test_some_images_pass_untouched_and_gradients_pass_through_the_rest():
    random = torch.Generator().manual_seed(0)
    images = torch.randn(2000, 3, 8, 8, generator=random).requires_grad_()
    shown = augment(images, torch.rand(2000, 12, generator=random), 0.6)
    untouched = torch.isclose(shown, images).flatten(1).all(1).double().mean()
    assert 0.4**3 * 0.8 < untouched < 0.15
    shown.square().sum().backward()
    assert images.grad.flatten(1).any(1).all()


def test_by_default_colours_are_left_alone():
    def loss_on_plain_red(changes):
        arch, settings = small_setup({"train.augment": 0.8, **changes})
        batch = random_batch(arch, 1)
        batch.source[:] = torch.tensor([1, -1, -1])[:, None, None]
        batch.augments[:, :, 2] = 1  # no holes, and a shift of one colour changes nothing
        return Learner(arch, settings, Hardware(precision="fp64"), ProcessGroup()).step(batch, 1)["d/real"]

    assert not loader_of("--DATASET_SAMPLED", 10).settings.train.recolour
    untouched = loss_on_plain_red({"train.augment": 0})
    assert loss_on_plain_red({"train.recolour": False}) == pytest.approx(untouched)
    assert loss_on_plain_red({"train.recolour": True}) != pytest.approx(untouched)
