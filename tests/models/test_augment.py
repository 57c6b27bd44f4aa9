"""Augmenting what the discriminator sees."""

from pathlib import Path

import pytest
import torch

from ganshift.models.stargan2.losses import augment
from tests.support import STILL, loader_of, random_batch, recorded, small_learner, tiny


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
        learner = small_learner(STILL | {"train.augment": chance})
        batch = random_batch(learner.networks.arch, 1)
        return recorded(learner, batch, 2) | recorded(learner, batch, 1)  # some terms take turns

    with_it, without = losses(0.8), losses(0)
    unchanged = {name for name in without if with_it[name] == pytest.approx(without[name], abs=1e-15, rel=0)}
    assert unchanged == {"g/style", "g/diversity", "g/cycle", "g/imitation", "g/content"}


def test_some_images_pass_untouched_and_gradients_pass_through_the_rest():
    random = torch.Generator().manual_seed(0)
    images = torch.randn(2000, 3, 8, 8, generator=random).requires_grad_()
    shown = augment(images, torch.rand(2000, 12, generator=random), 0.6)
    untouched = torch.isclose(shown, images).flatten(1).all(1).double().mean()
    assert 0.4**3 * 0.8 < untouched < 0.15
    shown.square().sum().backward()
    assert images.grad.flatten(1).any(1).all()


@pytest.mark.parametrize(
    ("recipe", "name", "alike"), [("fast", "d/real", True), ("stargan2", "d_latent/real", False)]
)
def test_fast_leaves_colours_alone(recipe, name, alike):
    def loss_on_plain_red(chance):
        learner = small_learner({"train.recipe": recipe, "train.augment": chance, "loss.relativistic": False})
        batch = random_batch(learner.networks.arch, 1)
        batch.source[:] = torch.tensor([1, -1, -1])[:, None, None]
        batch.augments[:, :, 2] = 1  # no holes, and a shift of one colour changes nothing
        return recorded(learner, batch)[name]

    assert (loss_on_plain_red(0.8) == pytest.approx(loss_on_plain_red(0))) == alike
