"""What `fast` adds for domains, each against a plain statement of it."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from ganshift.learning.fakes import Fake, latent_style, mixed_style, reference_style
from ganshift.learning.muon import Muon

from ganshift.models.networks import Networks
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware
from ganshift.training.learner import Learner
from tests.support import largest_difference, last_state, loader_of, random_batch, records, small_setup, tiny


def learner_with(values, **more):
    arch, settings = small_setup(values, **more)
    return arch, Learner(arch, settings, Hardware(precision="fp64"), ProcessGroup())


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


def test_both_kinds_of_style_have_one_length_in_each_group():
    values = {"model.even_styles": True, "model.split_style": True}
    arch, _ = small_setup(values, groups={"hat": ["no", "yes"], "hair": "abc"})
    networks, batch = Networks(arch, 0).double(), random_batch(arch, 1)
    for part in mixed_style(networks, batch, 0).split([8, 2], 1):
        assert part.square().mean(1).sqrt().tolist() == pytest.approx([0.25] * 5)


def test_each_patch_is_judged_by_its_labels_head():
    arch, learner = learner_with({"model.patch_heads": True})
    networks, batch = learner.networks, random_batch(arch, 1)
    critic, fake = networks.discriminator, Fake(networks, batch, mixed_style).image.detach()

    @torch.no_grad()
    def logits(images, labels):
        features = F.leaky_relu(critic.blocks[:2](critic.stem(images)), 0.2)
        return torch.einsum("nchw,nc->nhw", features, critic.patch_heads.weight[labels[:, 0], 0])

    real_loss = F.softplus(-logits(batch.source, batch.source_label)).mean()
    expected = real_loss + F.softplus(logits(fake, batch.target_label)).mean()
    assert float(learner.step(batch, 1)["d/patches"]) == pytest.approx(float(expected))


@pytest.mark.parametrize("several_groups", [False, True])
def test_a_relativistic_fake_has_to_beat_a_real_image_with_its_true_label(several_groups):
    groups = {"hat": ["no", "yes"], "hair": "abc"} if several_groups else None
    arch, learner = learner_with({"loss.relativistic": True, "train.lr": 1e-30}, groups=groups)
    batch = random_batch(arch, 1)
    real = batch.references[:, 0], batch.target_label
    if several_groups:
        batch = replace(batch, edited=torch.ones(5, 2, dtype=torch.bool))
        real = batch.source, batch.source_label
    with torch.no_grad():
        fake, critic = Fake(learner.networks, batch, mixed_style).image, learner.networks.discriminator
        lead = critic(fake, batch.target_label) - critic(*real)
    losses = {name: float(loss) for name, loss in learner.step(batch, 1).items()}
    assert losses["d/real"] == losses["d/fake"] == pytest.approx(float(F.softplus(lead).mean()))
    assert losses["g/adversarial"] == pytest.approx(float(F.softplus(-lead).mean()))


def test_coarse_diversity_is_the_distance_between_grids_of_means():
    arch, learner = learner_with({"loss.coarse_diversity": True}, size=(16, 24))
    batch = random_batch(arch, 1)
    fake = Fake(learner.networks, batch, mixed_style)
    grids = (
        F.adaptive_avg_pool2d(each.detach(), (8, 12)) for each in (fake.image, fake.restyled(mixed_style, 1))
    )
    expected = F.l1_loss(*grids)
    assert float(learner.step(batch, 1)["g/diversity"]) == pytest.approx(float(expected))


@pytest.mark.parametrize(("cell", "grid"), [(1, (16, 16)), (4, (4, 4)), (99, (1, 1))])
def test_the_cycle_compares_means_of_cells(cell, grid):
    arch, learner = learner_with({"loss.cycle_cell": cell})
    networks, batch = learner.networks, random_batch(arch, 1)
    with torch.no_grad():
        fake = Fake(networks, batch, mixed_style).image
        back = networks.generator(fake, networks.style_encoder(batch.source, batch.source_label))
    expected = F.l1_loss(*(F.adaptive_avg_pool2d(each, grid) for each in (back, batch.source)))
    assert float(learner.step(batch, 1)["g/cycle"]) == pytest.approx(float(expected))


def test_imitation_is_the_energy_score_of_two_latent_styles():
    arch, learner = learner_with({"loss.imitation": 1, "model.linear_mapping": True})
    networks, batch = learner.networks, random_batch(arch, 1)
    with torch.no_grad():
        read = networks.style_encoder(batch.references[:, 0], batch.target_label)
        drawn = batch.codes @ networks.mapping.heads.weight[batch.target_label[:, 0]].mT
    expected = 2 * torch.cdist(drawn, read[:, None]).mean() - torch.cdist(drawn, drawn)[:, 0, 1].mean()
    assert float(learner.step(batch, 1)["g/imitation"]) == pytest.approx(float(expected))


def test_imitation_draws_latent_styles_to_those_of_references():
    gaps = []
    for weight in (0, 5):
        values = {"model.linear_mapping": True, "train.f_lr": 1e-4, "train.lr": 1e-30}
        arch, learner = learner_with(values | {"loss.imitation": weight})
        for step in range(1, 21):
            learner.step(random_batch(arch, step), step)
        networks, unseen = learner.networks, random_batch(arch, 0, count=50)
        apart = latent_style(networks, unseen, 0) - reference_style(networks, unseen, 0)
        gaps.append(sum(apart[unseen.target_label[:, 0] == value].mean(0).norm() for value in range(3)))
    assert gaps[1] < 0.7 * gaps[0]


@pytest.mark.parametrize(("linear", "rate", "imitation"), [(True, 5e-4, 0.2), (False, 1e-6, 0)])
def test_the_published_rate_suits_either_mapping_network(linear, rate, imitation):
    words = ["--f_lr", "1e-6", "--set", f"model.linear_mapping={linear}", "train.layer_rates=false"]
    loader = loader_of(*words)
    learner = Learner(loader.arch, loader.settings, Hardware(), ProcessGroup())
    assert learner.updater.optimisers["mapping"].param_groups[0]["lr"] == pytest.approx(rate)
    assert loader.settings.loss.imitation == imitation


def test_a_network_whose_losses_all_rest_stays_as_it_is():
    arch, settings = small_setup({"loss.style_every": 2, "loss.cycle": 0, "train.muon": 15})
    learner = Learner(arch, settings, Hardware(precision="fp16"), ProcessGroup())
    encoder = learner.networks.style_encoder
    before = {name: each.clone() for name, each in encoder.state_dict().items()}
    assert "g/style" not in learner.step(random_batch(arch, 1, dtype=torch.float32), 1)
    assert largest_difference(before, encoder.state_dict()) == 0


@pytest.mark.parametrize("words", [["--recipe", "stargan2"], ["--dataset", "portraits"]])
def test_the_published_recipe_and_attributes_get_none_of_it(words):
    settings = loader_of(*words).settings
    model, loss = settings.model, settings.loss
    assert not any(
        [model.skips, model.even_styles, model.patch_heads, settings.train.muon, loss.coarse_diversity]
    )
    assert (loss.r1, loss.relativistic, loss.style_every, loss.cycle_cell) == (1, False, 1, 1)
    assert not any([model.linear_mapping, loss.imitation, loss.through_references])


def test_a_style_that_starts_at_zero_has_a_modest_gradient():
    _, learner = learner_with({"model.even_styles": True})
    mapping = learner.networks.mapping
    outputs = torch.zeros(1, *mapping.heads.bias.shape, requires_grad=True)
    mapping.pick(outputs, torch.zeros(1, 1, dtype=torch.long)).sum().backward()
    assert 0 < outputs.grad.abs().max() < 1000


@pytest.mark.parametrize("name", ["patches", "imitation", "relativistic", "cycle_cell"])
def test_a_users_loss_keeps_its_name(cli, photos, name):
    Path("own.yaml").write_text(f"custom: {{losses: {{{name}: {{_target_: torch.nn.L1Loss}}}}}}")
    cli(*tiny(photos, "run", "--config", "own.yaml", "--stop_at", 1, "--eval_every", 0, "--log_every", 1))
    assert records("run")[-1][f"g/{name}"] > 0


def test_a_start_names_the_settings_that_no_tensor_shows(cli, refused, photos):
    cli(*tiny(photos, "source", "--stop_at", 1, "--eval_every", 0))
    words = tiny(photos, "run", "--pretrained_model", "source", "--strict", "--set", "model.skips=false")
    assert "other images: model.skips" in refused(*words)
