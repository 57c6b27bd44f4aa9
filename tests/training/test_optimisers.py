"""How far each weight moves: its rate, clipping, Muon and the moving average."""

import pytest
import torch

from ganshift.training.optimisers import Muon
from tests.models.spots import ALIGNED, GROUPS
from tests.support import largest_difference, last_state, random_batch, recorded, small_learner, tiny
from tests.tiny_backbone import PHOTO

ADAM = {"train.muon": 0}
SGD = {"custom.optimiser": {"_target_": "torch.optim.SGD"}, "train.lr": 1, "train.f_lr": 1}
ONE_RATE = {"train.layer_rates": False, "model.linear_mapping": False}


def first_step(values, precision="fp64"):
    """Each weight's change, and the losses."""
    learner = small_learner(values, precision)
    networks = learner.networks
    before = {name: each.clone() for name, each in networks.state_dict().items()}
    losses = recorded(learner, random_batch(networks.arch, 1, dtype=learner.updater.hardware.dtype))
    return {name: each - before[name] for name, each in networks.state_dict().items()}, losses


def of_network(name, changes):
    return torch.cat([each.flatten() for key, each in changes.items() if key.startswith(name)])


def test_a_layers_first_step_is_in_proportion_to_its_weights():
    changes, _ = first_step(ADAM)
    factors = {"to_image.weight": 8, "to_image.bias": 8, "encoder.2.conv1.weight": 16 / 72**0.5}
    for name, factor in factors.items():
        assert float(changes[f"generator.{name}"].abs().max()) == pytest.approx(1e-3 * factor, rel=1e-3)


def test_the_schedule_scales_every_layers_step():
    full, warming = (of_network("discriminator", first_step(ADAM | {"train.warmup": n})[0]) for n in (0, 4))
    torch.testing.assert_close(warming, full / 4)


@pytest.mark.parametrize(("linear", "rate"), [(True, 5e-4), (False, 1e-6)])
def test_the_published_rate_suits_either_mapping_network(linear, rate):
    changes, _ = first_step(ONE_RATE | {"train.f_lr": 1e-6, "model.linear_mapping": linear})
    assert float(of_network("mapping", changes).abs().max()) == pytest.approx(rate, rel=1e-3)


@pytest.mark.parametrize(("values", "groups", "fraction"), [(PHOTO, None, 0.5), (ALIGNED, GROUPS, 1)])
def test_only_the_discriminator_of_domains_learns_at_half_the_rate(values, groups, fraction):
    optimisers = small_learner(values, groups=groups, size=(64, 64)).updater.optimisers
    rates = [optimisers[name].param_groups[0]["lr"] for name in ("discriminator", "generator")]
    assert rates[0] == pytest.approx(fraction * rates[1])


@pytest.mark.parametrize("muon", [0, 6])
def test_a_spatial_embedding_that_learns_nothing_fades_and_no_other_weight_does(muon):
    learner = small_learner(ALIGNED | {"train.muon": muon}, groups=GROUPS, size=(64, 64))
    weights = {name: each for name, each in learner.networks.generator.named_parameters() if each.ndim < 4}
    before = {name: each.detach().norm() for name, each in weights.items()}
    for each in weights.values():
        each.grad = torch.zeros_like(each)
    learner.updater.optimisers["generator"].step()
    shrunk = {name for name, each in weights.items() if each.norm() < before[name]}
    assert shrunk == {"embeddings.1.weight", "embeddings.2.weight"}


def test_a_network_whose_losses_all_rest_stays_as_it_is():
    changes, losses = first_step({"loss.cycle": 0, "loss.through_references": 0}, "fp16")
    assert "g/style" not in losses
    assert not of_network("style_encoder", changes).any()


def test_clipping_shortens_each_networks_gradient():
    free, _ = first_step(SGD | ONE_RATE)
    clipped, losses = first_step(SGD | ONE_RATE | {"train.clip_norm": 0.001})
    for name in ("generator", "mapping", "style_encoder", "discriminator"):
        assert float(of_network(name, clipped).norm()) == pytest.approx(0.001, rel=1e-3)
    unclipped = float(of_network("discriminator", free).norm())
    assert losses["d/discriminator_gradient"] == pytest.approx(unclipped)


def test_clipping_sees_through_the_loss_scale():
    values, name = {"train.clip_norm": 1, "loss.r1": 0}, "d/discriminator_gradient"
    learner = small_learner(values, "fp16")
    learner.updater.scaler = torch.GradScaler("cpu", init_scale=64)
    scaled = recorded(learner, random_batch(learner.networks.arch, 1, dtype=torch.float32))
    assert scaled[name] == pytest.approx(first_step(values, "fp32")[1][name], rel=0.05)


def test_the_average_starts_short():
    learner = small_learner(ADAM | {"train.ema_ramp": 0.05, "train.lr": 1e-4, "train.layer_rates": False})
    learner.step(random_batch(learner.networks.arch, 1), 1)
    assert (
        0
        < largest_difference(*(each.generator.state_dict() for each in (learner.ema, learner.networks)))
        < 1e-9
    )


def kernel_and_muon():
    kernel = torch.nn.Parameter(torch.randn(8, 9, 3, 3, generator=torch.Generator().manual_seed(0)).double())
    return kernel, Muon([{"params": [kernel], "muon": True}], lr=0.1, betas=(0.5, 0.99), fused=True)


def test_muon_steps_about_equally_far_along_each_direction_of_the_mean_gradient():
    kernel, muon = kernel_and_muon()
    random = torch.Generator().manual_seed(1)
    gradients = torch.randn(2, 8, 81, generator=random).double() * torch.logspace(0, 1.3, 8)[:, None]
    for gradient in gradients:
        before, kernel.grad = kernel.detach().clone(), gradient.view_as(kernel).clone()
        muon.step()
    step = (before * (1 - 0.1**2 / 4) - kernel.detach()).flatten(1) / 0.1
    left, sizes, right = torch.linalg.svd(gradients[0] / 2 + gradients[1], full_matrices=False)
    along = left.T @ step @ right.T
    assert sizes[0] > 15 * sizes[-1]
    assert torch.allclose(step, left * along.diag() @ right)
    assert 0.65 < along.diag().min() < along.diag().max() < 1.25


def test_muon_undoes_the_loss_scale_and_skips_an_overflow():
    (plain, plain_muon), (scaled, scaled_muon) = kernel_and_muon(), kernel_and_muon()
    scaler = torch.GradScaler("cpu")
    for factor in (1, torch.inf, 3):
        scaler.scale(scaled.sin().sum() * factor).backward()
        scaler.step(scaled_muon)
        scaler.update()
        if factor < torch.inf:
            (plain.sin().sum() * factor).backward()
            plain_muon.step()
        assert torch.allclose(scaled, plain, atol=1e-12, rtol=0)


def test_a_run_goes_on_with_muon_switched_off_and_on(cli, photos):
    kernel = "adam.generator.encoder.1.conv2.weight"
    for steps, muon, kept in ((2, 15, "momentum"), (4, 0, "exp_avg"), (6, 15, "momentum")):
        cli(*tiny(photos, "run", "--steps", steps, "--allow_changes", "--set", f"train.muon={muon}"))
        state = last_state("run")
        assert {key for key in ("momentum", "exp_avg") if f"{kernel}.{key}" in state} == {kept}
        assert state["adam.generator.stem.weight.step"] == steps
