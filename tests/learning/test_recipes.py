"""The fast path against the plain one, in float64."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from ganshift.models.norms import norm_act
from ganshift.settings.presets import DOMAIN_NETWORKS

from benchmarks.plain import PlainNetworks, PlainTrainer
from ganshift.models import convolution
from ganshift.models.networks import Networks
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware
from ganshift.training.learner import Learner
from tests.support import largest_difference, random_batch, small_setup

EXACT = Hardware(precision="fp64")


def pair(values, size=(16, 16)):
    arch, settings = small_setup(values, size=size)
    learner = Learner(arch, settings, EXACT, ProcessGroup())
    return arch, learner, PlainTrainer(PlainNetworks(arch, learner.networks.state_dict()), settings)


def difference(ours, plain):
    state = plain.state_dict()
    return largest_difference(ours.state_dict(), {name: state[name] for name in ours.state_dict()})


@pytest.mark.parametrize(("size", "in_bands"), [((16, 16), False), ((16, 28), True)])
def test_stargan2_is_the_plain_step(size, in_bands, monkeypatch):
    limits = {"BANDS_PAY": in_bands, "FEWEST_CHANNELS": 0, "FEWEST_NUMBERS": 0, "BAND_POSITIONS": 150}
    for name, value in limits.items():
        monkeypatch.setattr(convolution, name, value)
    arch, learner, plain = pair(
        {"train.recipe": "stargan2", "train.ema_ramp": 0, "loss.diversity_steps": 3}, size
    )
    for step in range(1, 6):
        batch = random_batch(arch, step)
        losses = {name: float(value) for name, value in learner.step(batch, step).items()}
        assert losses == pytest.approx(plain.step(batch, step), abs=1e-9, rel=0)
    assert difference(learner.networks, plain.networks) < 1e-9
    assert difference(learner.ema, plain.ema) < 1e-9


def plain_fast_step(plain, batch, step):
    generator, _, encoder, discriminator = plain.networks.children()
    x, y, t, weight = (
        batch.source.clone().requires_grad_(),
        batch.source_label,
        batch.target_label,
        plain.settings.loss,
    )
    even = (torch.arange(len(x)) % 2 == 0)[:, None]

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
    times = 0 if step % weight.style_every else weight.style_every
    loss = loss + times * weight.style * (encoder(fake, t) - style).abs().mean()
    if step % weight.cycle_every == 1:
        loss = loss + weight.cycle_every * weight.cycle * (generator(fake, encoder(x, y)) - x).abs().mean()
    loss = loss + weight.content * (fake - x).abs().mean()
    fading = 1 - (step - 1) / weight.diversity_steps
    loss = loss - times * weight.diversity * fading * (fake - generator(x, other).detach()).abs().mean()
    plain.descend(loss, ["generator", "mapping", "style_encoder"])


@pytest.mark.parametrize("for_domains", [False, True])
def test_fast_is_its_plain_description(for_domains):
    weights = {
        "r1_every": 3,
        "r1": 0.5,
        "classify": 0.3,
        "cycle": 2,
        "cycle_every": 2,
        "content": 1.5,
        "style": 0.7,
        "style_every": 2 if for_domains else 1,
        "through_references": 0.25 if for_domains else 0,
        "diversity_steps": 10,
    }
    networks = {"model.styled_end": for_domains, "model.skips": for_domains}
    arch, learner, plain = pair(networks | {f"loss.{key}": value for key, value in weights.items()})
    for step in range(1, 6):
        batch = random_batch(arch, step)
        assert ("d/r1" in learner.step(batch, step)) == (step in (1, 4))
        plain_fast_step(plain, batch, step)
    assert difference(learner.networks, plain.networks) < 1e-9


@pytest.mark.parametrize("recipe", ["fast", "stargan2"])
@pytest.mark.parametrize("accumulate", [2, 5])
def test_accumulation_changes_nothing_with_several_groups(recipe, accumulate):
    states = []
    for parts in (1, accumulate):
        values = {
            "train.recipe": recipe,
            "hardware.accumulate": parts,
            "loss.classify": 1,
            "train.augment": 0.5,
        }
        arch, settings = small_setup(values, groups={"hat": ["no", "yes"], "hair": "abc"})
        learner = Learner(arch, settings, EXACT, ProcessGroup())
        for step in (1, 2):
            learner.step(random_batch(arch, step), step)
        states.append(learner.networks.state_dict())
    assert largest_difference(*states) < 1e-9


def test_a_group_sets_only_its_own_part_of_the_style():
    arch, _ = small_setup(groups={"hat": ["no", "yes"], "hair": "abc"})
    styles = Networks(arch, 0).mapping(torch.ones(2, 16), torch.tensor([[1, 0], [1, 2]]))
    assert torch.equal(styles[0, :8], styles[1, :8])
    assert not torch.allclose(styles[0, 8:], styles[1, 8:])


def test_the_fused_norm_has_the_right_gradients():
    random = torch.Generator().manual_seed(0)
    inputs = [
        torch.randn(*sizes, generator=random).double().requires_grad_()
        for sizes in ((2, 3, 4, 5), (2, 3), (3,))
    ]
    assert torch.autograd.gradcheck(norm_act, inputs)


def test_the_average_starts_short():
    arch, learner, _ = pair({"train.ema_ramp": 0.05})
    learner.step(random_batch(arch, 1), 1)
    assert 0 < difference(learner.ema, learner.networks) < 1e-9


@pytest.mark.parametrize("switch", ["hardware.recompute", "hardware.compile"])
def test_trading_time_and_memory_changes_nothing(switch, monkeypatch):
    # Tracing is what the code can break. Generating kernels would take minutes.
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager", fullgraph=True))
    states = []
    for value in (False, True):
        arch, settings = small_setup({switch: value, "model.downsamples": 1, **DOMAIN_NETWORKS})
        learner = Learner(arch, settings, EXACT, ProcessGroup())
        learner.step(random_batch(arch, 1), 1)
        states.append(learner.networks.state_dict())
    assert largest_difference(*states) < 1e-9


def test_a_layers_first_step_is_in_proportion_to_its_weights():
    arch, learner, _ = pair({"train.layer_rates": True, "train.lr": 1e-3})
    before = {name: each.clone() for name, each in learner.networks.state_dict().items()}
    learner.step(random_batch(arch, 1), 1)
    factors = {"to_image.weight": 8, "to_image.bias": 8, "encoder.2.conv1.weight": 16 / 72**0.5}
    for name, factor in factors.items():
        moved = learner.networks.generator.get_parameter(name).detach() - before[f"generator.{name}"]
        assert float(moved.abs().max()) == pytest.approx(1e-3 * factor, rel=1e-3)
