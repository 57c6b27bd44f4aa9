"""What `fast` adds to StarGAN v2, each against a plain statement of it."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from ganshift.models.stargan2.losses import Fake, latent_style, mixed_style, reference_style
from tests.support import STILL, loader_of, random_batch, recorded, records, small_learner, small_setup, tiny

TWO_GROUPS = {"hat": ["no", "yes"], "hair": "abc"}


def still_learner(values=None, **more):
    """And a batch, and its fake."""
    learner = small_learner(STILL | (values or {}), **more)
    batch = random_batch(learner.networks.arch, 1)
    with torch.no_grad():
        return learner, batch, Fake(learner.networks, batch, mixed_style)


def test_both_kinds_of_style_have_one_length_in_each_group():
    values = dict.fromkeys(("model.even_styles", "model.split_style", "model.linear_mapping"), True)
    *_, fake = still_learner(values, groups=TWO_GROUPS)
    for part in fake.style.split([8, 2], 1):
        assert part.square().mean(1).sqrt().tolist() == pytest.approx([0.25] * 5)


def test_each_patch_is_rated_by_its_labels_head():
    learner, batch, fake = still_learner()
    discriminator = learner.networks.discriminator

    @torch.no_grad()
    def logits(images, labels):
        features = F.leaky_relu(discriminator.blocks[:2](discriminator.stem(images)), 0.2)
        return torch.einsum("nchw,nc->nhw", features, discriminator.patch_heads.weight[labels[:, 0], 0])

    reals, fakes = (logits(each, batch.target_label) for each in (batch.references[:, 0], fake.image))
    losses = recorded(learner, batch)
    assert losses["d/patches"] == pytest.approx(float(F.softplus(-reals).mean() + F.softplus(fakes).mean()))
    assert losses["g/patches"] == pytest.approx(float(F.softplus(-fakes).mean()))


@pytest.mark.parametrize("groups", [None, TWO_GROUPS])
def test_a_relativistic_fake_has_to_beat_a_real_image_with_its_true_label(groups):
    learner, batch, fake = still_learner({"loss.relativistic": True}, groups=groups)
    real, discriminator = (batch.references[:, 0], batch.target_label), learner.networks.discriminator
    if groups:
        batch = replace(batch, edited=torch.ones(5, 2, dtype=torch.bool))
        real = batch.source, batch.source_label
    lead = (discriminator(fake.image, batch.target_label) - discriminator(*real)).detach()
    losses = recorded(learner, batch)
    assert losses["d/real"] == losses["d/fake"] == pytest.approx(float(F.softplus(lead).mean()))
    assert losses["g/adversarial"] == pytest.approx(float(F.softplus(-lead).mean()))


@pytest.mark.parametrize(("groups", "grid"), [(None, (8, 12)), (TWO_GROUPS, (16, 24))])
def test_the_diversity_of_domains_compares_means_of_cells(groups, grid):
    learner, batch, fake = still_learner(groups=groups, size=(16, 24))
    expected = F.l1_loss(
        *(F.adaptive_avg_pool2d(each, grid) for each in (fake.image, fake.restyled(mixed_style, 1)))
    )
    assert recorded(learner, batch, 2)["g/diversity"] == pytest.approx(float(expected))


@pytest.mark.parametrize(("groups", "grid"), [(None, (4, 4)), (TWO_GROUPS, (16, 16))])
def test_the_cycle_of_domains_compares_means_of_cells(groups, grid):
    learner, batch, fake = still_learner(groups=groups)
    networks = learner.networks
    back = networks.generator(fake.image, networks.style_encoder(batch.source, batch.source_label)).detach()
    expected = F.l1_loss(*(F.adaptive_avg_pool2d(each, grid) for each in (back, batch.source)))
    assert recorded(learner, batch)["g/cycle"] == pytest.approx(float(expected))


@pytest.mark.parametrize("slack", [0, 0.5, 100])
def test_content_is_the_change_beyond_a_fraction_of_the_distance_to_the_references(slack):
    learner, batch, fake = still_learner({"loss.content_slack": slack})
    expected = [
        max(0, float((output - source).abs().mean() - slack * (references - source).abs().mean()))
        for output, source, references in zip(fake.image, batch.source, batch.references, strict=True)
    ]
    assert any(expected) == (slack < 100)
    assert recorded(learner, batch)["g/content"] == pytest.approx(sum(expected) / len(batch))


def test_gate_grows_as_the_gate_shuts():
    learner, batch, _ = still_learner({"model.blend": True})
    last = learner.networks.generator.to_image
    with torch.no_grad():
        last.weight[3], last.bias[3] = 0, -7
    assert recorded(learner, batch)["g/gate"] == pytest.approx(float(F.softplus(torch.tensor(3.0))))
    assert "g/gate" not in recorded(still_learner()[0], batch)


def test_imitation_is_the_energy_score_of_two_latent_styles():
    learner, batch, _ = still_learner({"model.even_styles": False})
    networks = learner.networks
    with torch.no_grad():
        read = networks.style_encoder(batch.references[:, 0], batch.target_label)
        drawn = batch.codes @ networks.mapping.heads.weight[batch.target_label[:, 0]].mT
    expected = 2 * torch.cdist(drawn, read[:, None]).mean() - torch.cdist(drawn, drawn)[:, 0, 1].mean()
    assert recorded(learner, batch)["g/imitation"] == pytest.approx(float(expected))


def test_imitation_draws_latent_styles_to_those_of_references():
    gaps = []
    for weight in (0, 5):
        learner = small_learner(STILL | {"train.f_lr": 1e-4, "loss.imitation": weight})
        networks = learner.networks
        for step in range(1, 21):
            learner.step(random_batch(networks.arch, step), step)
        unseen = random_batch(networks.arch, 0, count=50)
        apart = latent_style(networks, unseen, 0) - reference_style(networks, unseen, 0)
        gaps.append(sum(apart[unseen.target_label[:, 0] == value].mean(0).norm() for value in range(3)))
    assert gaps[1] < 0.7 * gaps[0]


@pytest.mark.parametrize(("linear", "imitation"), [(True, 0.2), (False, 0)])
def test_only_a_linear_mapping_network_imitates(linear, imitation):
    assert small_setup({"model.linear_mapping": linear})[1].loss.imitation == imitation


@pytest.mark.parametrize("recipe", ["stargan2", "fast"])
def test_the_published_recipe_and_attributes_get_none_of_it(photos, drawn, recipe):
    settings = loader_of("--recipe", recipe, "--dataset", drawn if recipe == "fast" else photos).settings
    model, loss = settings.model, settings.loss
    assert not any([model.skips, model.even_styles, model.patch_heads, model.linear_mapping])
    assert not any([settings.train.muon, loss.relativistic, loss.imitation, loss.through_references])
    assert loss.r1 == 1


def test_a_style_that_starts_at_zero_has_a_modest_gradient():
    mapping = small_learner().networks.mapping
    outputs = torch.zeros(1, *mapping.heads.bias.shape, requires_grad=True)
    mapping.pick(outputs, torch.zeros(1, 1, dtype=torch.long)).sum().backward()
    assert 0 < outputs.grad.abs().max() < 1000


def with_own_loss(name):
    Path("own.yaml").write_text(f"custom: {{losses: {{{name}: {{_target_: torch.nn.L1Loss}}}}}}")
    return "--config", "own.yaml", "--stop_at", 1, "--eval_every", 0


@pytest.mark.parametrize("name", ["relativistic", "gate", "contrast"])
def test_a_users_loss_may_have_the_name_of_a_setting_or_of_a_term_that_its_run_lacks(cli, photos, name):
    cli(*tiny(photos, "run", *with_own_loss(name)))
    assert records("run")[-1][f"g/{name}"] > 0


@pytest.mark.parametrize(
    ("name", "off"), [("patches", "model.patch_heads=false"), ("imitation", "loss.imitation=0")]
)
def test_a_users_loss_takes_the_name_of_a_term_only_if_that_is_off(cli, refused, photos, name, off):
    assert f"'{name}'" in refused(*tiny(photos, "clash", *with_own_loss(name)))
    cli(*tiny(photos, "run", *with_own_loss(name), "--set", off))
    assert records("run")[-1][f"g/{name}"] > 0


def test_a_start_names_the_settings_that_no_tensor_shows(cli, refused, photos):
    cli(*tiny(photos, "source", "--stop_at", 1, "--eval_every", 0))
    words = tiny(photos, "run", "--pretrained_model", "source", "--strict", "--set", "model.skips=false")
    assert "other images: model.skips" in refused(*words)
