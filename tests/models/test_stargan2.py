"""The networks and the steps of `stargan2` and `fast` against plain ones, in float64."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

from ganshift.models.stargan2 import operations
from tests.plain import PlainNetworks, PlainTrainer
from tests.support import largest_difference, random_batch, recorded, small_learner

TWO_GROUPS = {"hat": ["no", "yes"], "hair": "abc"}
# The plain networks and their Adam have none of these. `test_fast.py` checks each alone.
PLAINER = {
    **dict.fromkeys(("model.even_styles", "model.patch_heads", "model.linear_mapping", "model.blend"), False),
    **{"loss.relativistic": False, "loss.content_slack": 0, "train.muon": 0, "train.layer_rates": False},
}


def pair(values, **more):
    learner = small_learner(values, **more)
    arch, settings = learner.networks.arch, learner.methods[0].settings
    return arch, learner, PlainTrainer(PlainNetworks(arch, learner.networks.state_dict()), settings)


def trained(values, steps, **more):
    learner = small_learner(values, **more)
    for step in range(1, steps + 1):
        learner.step(random_batch(learner.networks.arch, step), step)
    return learner.networks.state_dict()


def difference(ours, plain):
    state = plain.state_dict()
    return largest_difference(ours.state_dict(), {name: state[name] for name in ours.state_dict()})


@pytest.mark.parametrize(("size", "in_bands"), [((16, 16), False), ((16, 28), True)])
def test_stargan2_is_the_plain_step(size, in_bands, monkeypatch):
    limits = {"BANDS_PAY": in_bands, "FEWEST_CHANNELS": 0, "FEWEST_NUMBERS": 0, "BAND_POSITIONS": 150}
    for name, value in limits.items():
        monkeypatch.setattr(operations, name, value)
    arch, learner, plain = pair({"train.recipe": "stargan2", "loss.diversity_steps": 3}, size=size)
    for step in range(1, 6):
        batch = random_batch(arch, step)
        assert recorded(learner, batch, step) == pytest.approx(plain.step(batch, step), abs=1e-9, rel=0)
    assert difference(learner.networks, plain.networks) < 1e-9
    assert difference(learner.ema, plain.ema) < 1e-9


def plain_fast_step(plain, batch, step, on_domains):
    generator, _, encoder, discriminator = plain.networks.children()
    x, y, t = batch.source.clone().requires_grad_(), batch.source_label, batch.target_label
    weight, even = plain.settings.loss, (torch.arange(len(x)) % 2 == 0)[:, None]

    def mixed(which):
        read, share = plain.style(batch, which, False), weight.through_references
        return torch.where(even, plain.style(batch, which, True), share * read + (1 - share) * read.detach())

    style, other = mixed(0), mixed(1)

    def classify(images, labels):
        logits = torch.cat([discriminator(images, torch.full_like(y, head)) for head in range(3)], 1)
        return weight.classify * F.cross_entropy(logits, labels[:, 0])

    fake = generator(x, style)
    loss = F.softplus(-discriminator(x, y)).mean() + F.softplus(discriminator(fake.detach(), t)).mean()
    if step % weight.r1_every == 1:
        (slope,) = torch.autograd.grad(discriminator(x, y).sum(), x, create_graph=True)
        loss = loss + weight.r1_every * weight.r1 * slope.square().sum((1, 2, 3)).mean() / 2
    plain.descend(loss + classify(x, y), ["discriminator"])

    loss = F.softplus(-discriminator(fake, t)).mean() + classify(fake, t)
    loss = loss + weight.content * (fake - x).abs().mean()
    times, (diversity_cell, cycle_cell) = (2, (2, 4)) if on_domains else (1, (1, 1))
    if not on_domains or step % 2:
        missed = generator(fake, encoder(x, y)) - x
        loss = loss + times * weight.cycle * F.avg_pool2d(missed, cycle_cell).abs().mean()
    if not on_domains or not step % 2:
        loss = loss + times * weight.style * (encoder(fake, t) - style).abs().mean()
        apart, fading = fake - generator(x, other).detach(), 1 - (step - 1) / weight.diversity_steps
        loss = loss - times * weight.diversity * fading * F.avg_pool2d(apart, diversity_cell).abs().mean()
    plain.descend(loss, ["generator", "mapping", "style_encoder"])


@pytest.mark.parametrize("groups", [None, {"hair": "abc"}])
def test_fast_is_its_plain_description(groups):
    values = {"train.lr": 1e-4, "loss.r1_every": 3, "loss.diversity_steps": 10}
    arch, learner, plain = pair(PLAINER | values, groups=groups)
    for step in range(1, 6):
        batch = random_batch(arch, step)
        assert ("d/r1" in learner.step(batch, step)) == (step in (1, 4))
        plain_fast_step(plain, batch, step, on_domains=not groups)
    assert difference(learner.networks, plain.networks) < 1e-9


@pytest.mark.parametrize("recipe", ["fast", "stargan2"])
def test_accumulation_changes_nothing_with_several_groups(recipe):
    values = {"train.recipe": recipe, "loss.classify": 1, "train.augment": 0.5}
    whole, *split = (trained(values | {"hardware.accumulate": n}, 2, groups=TWO_GROUPS) for n in (1, 2, 5))
    assert all(largest_difference(whole, each) < 1e-9 for each in split)


def test_a_group_sets_only_its_own_part_of_the_style():
    styles = small_learner(precision="fp32", groups=TWO_GROUPS).networks.mapping(
        torch.ones(2, 16), torch.tensor([[1, 0], [1, 2]])
    )
    assert torch.equal(styles[0, :8], styles[1, :8])
    assert not torch.allclose(styles[0, 8:], styles[1, 8:])


def test_the_fused_norm_has_the_right_gradients():
    random = torch.Generator().manual_seed(0)
    inputs = [
        torch.randn(*sizes, generator=random).double().requires_grad_()
        for sizes in ((2, 3, 4, 5), (2, 3), (3,))
    ]
    assert torch.autograd.gradcheck(operations.norm_act, inputs)


@pytest.mark.parametrize("switch", ["hardware.recompute", "hardware.compile"])
def test_trading_time_and_memory_changes_nothing(switch, monkeypatch):
    # Tracing is what the code can break. Generating kernels would take minutes.
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager", fullgraph=True))
    states = (trained({switch: value, "model.downsamples": 1}, 1) for value in (False, True))
    assert largest_difference(*states) < 1e-9
