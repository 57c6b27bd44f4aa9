"""Loss terms against their formulas. The other tests in this folder hold those that are not here."""

import pytest
import torch
import torch.nn.functional as F
from ganshift.learning import terms
from ganshift.learning.fakes import Fake, mixed_style
from ganshift.learning.passes import GeneratorPass

from ganshift.config import Settings
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware
from ganshift.storage.backbone_file import read_backbone
from ganshift.training.learner import Learner
from tests.support import portrait_loader, random_batch, small_setup
from tests.tiny_backbone import LAYOUT

STILL = {"train.lr": 1e-30, "train.f_lr": 1e-30}  # so that every update of a step sees the same weights
EXACT = Hardware(precision="fp64")


def still_learner(values, **more):
    arch, settings = small_setup(STILL | values, **more)
    return Learner(arch, settings, EXACT, ProcessGroup()), random_batch(arch, 1)


def recorded(learner, batch, step=1):
    return {name: float(loss) for name, loss in learner.step(batch, step).items()}


def softplus(x):
    return (1 + x.detach().exp()).log()


@pytest.mark.parametrize("slack", [0, 0.5, 100])
def test_content_is_the_change_beyond_a_share_of_the_distance_to_the_references(slack):
    learner, batch = still_learner({"loss.content": 1, "loss.content_slack": slack})
    fakes = Fake(learner.networks, batch, mixed_style).image.detach()
    expected = [
        max(0, float((fake - source).abs().mean() - slack * (references - source).abs().mean()))
        for fake, source, references in zip(fakes, batch.source, batch.references, strict=True)
    ]
    assert any(expected) == (slack < 100)
    assert recorded(learner, batch)["g/content"] == pytest.approx(sum(expected) / len(batch))


def test_gate_grows_as_the_gate_shuts():
    learner, batch = still_learner({"model.blend": True})
    last = learner.networks.generator.to_image
    with torch.no_grad():
        last.weight[3], last.bias[3] = 0, -7
    assert recorded(learner, batch)["g/gate"] == pytest.approx(float(softplus(torch.tensor(3.0))))
    assert "g/gate" not in recorded(*still_learner({}))


def test_each_patch_of_a_fake_should_pass_for_the_target():
    learner, batch = still_learner({"model.patch_heads": True})
    discriminator, fake = learner.networks.discriminator, Fake(learner.networks, batch, mixed_style).image
    features = F.leaky_relu(discriminator.blocks[:2](discriminator.stem(fake)), 0.2)
    heads = discriminator.patch_heads.weight[batch.target_label[:, 0], 0]
    expected = softplus(-torch.einsum("nchw,nc->nhw", features, heads)).mean()
    assert recorded(learner, batch)["g/patches"] == pytest.approx(float(expected))


def test_range_and_cycle_of_a_generator_that_adds_a_constant(backbone):
    values = {"train.recipe": "photo", "model.backbone_layout": LAYOUT}
    learner, batch = still_learner(values, size=(32, 32))
    learner.networks.generator.backbone.load_state_dict(read_backbone(backbone).tensors, strict=False)
    last = learner.networks.generator.to_paint
    with torch.no_grad():
        last.weight[:], last.bias[:3] = 0, 0.5
    losses, there = recorded(learner, batch), batch.source + 0.5
    assert losses["g/range"] == pytest.approx(float((there - 1).clamp(min=0).mean()))
    batch.augments[:] = 0.5  # no shift
    back = there.clamp(max=1) + 0.5
    assert recorded(learner, batch)["g/cycle"] == pytest.approx(float((back - batch.source).abs().mean()))


@torch.no_grad()
def plain_mask_terms(networks, photo, mask, codes):
    styles = networks.painter.read_styles(photo, mask)
    painted = networks.painter(mask, styles)
    (*real, real_logits), (*fake, fake_logits) = (networks.paint_critic(x, mask) for x in (photo, painted))
    nearest = torch.stack(
        [
            (networks.painter.mapping(codes[:, which].roll(turn, 1)) - styles).square().mean(2)
            for which in range(2)
            for turn in range(codes.shape[2])
        ]
    ).amin(0)
    logits, present = networks.segmenter(photo), mask.any(2).any(2)
    dice = 1 - 2 * (logits.softmax(1) * mask).sum((2, 3)) / ((logits.softmax(1) + mask).sum((2, 3)) + 1)
    dice = torch.stack([each[there].mean() for each, there in zip(dice, present, strict=True)]).mean()
    return {
        "paint_critic/critic_real": softplus(-real_logits).mean(),
        "paint_critic/critic_fake": softplus(fake_logits).mean(),
        "painter/painting": (painted - photo).abs().mean(),
        "painter/matching": sum((a - b).abs().mean() for a, b in zip(real, fake, strict=True)) / len(real),
        "painter/realism": softplus(-fake_logits).mean(),
        "painter/coverage": (nearest * present).mean(),
        "segmenter/segmentation": F.cross_entropy(logits, mask.argmax(1)) + dice,
    }


def test_the_terms_of_the_painter_and_the_segmenter():
    loader = portrait_loader("--parts", "painter,segmenter", "--lr", 1e-30)
    learner = Learner(loader.arch, loader.settings, Hardware(), ProcessGroup())
    batch = next(loader.batches(range(1, 2), range(6)))
    expected = plain_mask_terms(learner.networks, batch.photo, batch.mask, batch.codes)
    assert recorded(learner, batch) == pytest.approx({k: float(v) for k, v in expected.items()}, rel=1e-4)


def test_every_term_has_a_weight():
    assert all(term.weight_in(Settings()) >= 0 for row in terms.TERMS.values() for term in row)


def test_a_row_of_the_table_is_all_that_a_term_needs(monkeypatch):
    gradients = {}
    for period, weight in ((1, 6), (3, 2), (3, 5)):
        row = terms.Term("dark", lambda p: p.fake.image.mean(), weight, lambda _, period=period: period)
        with monkeypatch.context() as patch:
            patch.setitem(terms.TERMS, GeneratorPass, (*terms.TERMS[GeneratorPass], row))
            learner, batch = still_learner({})
            due = ["g/dark" in recorded(learner, batch, step) for step in (2, 3, 4)]
        assert due == [period == 1, period == 1, True]
        gradients[period, weight] = learner.updater.optimisers.tensors()[
            "adam.generator.to_image.bias.exp_avg"
        ]
    assert torch.allclose(gradients[1, 6], gradients[3, 2])
    assert not torch.allclose(gradients[3, 2], gradients[3, 5])
