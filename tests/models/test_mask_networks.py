"""The segmenter and the mask-to-image generator."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from ganshift.inference.mask_translator import set_into
from ganshift.media.images import to_pixels
from tests.models.spots import Examples, pairs, spotted_masks, untrained
from tests.support import learner_of, portrait_loader, recorded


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
        "paint_critic/critic_real": F.softplus(-real_logits).mean(),
        "paint_critic/critic_fake": F.softplus(fake_logits).mean(),
        "painter/painting": (painted - photo).abs().mean(),
        "painter/matching": sum((a - b).abs().mean() for a, b in zip(real, fake, strict=True)) / len(real),
        "painter/realism": F.softplus(-fake_logits).mean(),
        "painter/coverage": (nearest * present).mean(),
        "segmenter/segmentation": F.cross_entropy(logits, mask.argmax(1)) + dice,
    }


def test_the_terms_of_the_painter_and_the_segmenter():
    loader = portrait_loader("--parts", "painter,segmenter", "--lr", 1e-30)
    learner = learner_of(loader)
    batch = next(loader.batches(range(1, 2), range(6)))
    expected = plain_mask_terms(learner.networks, batch.photo, batch.mask, batch.codes)
    assert recorded(learner, batch) == pytest.approx({k: float(v) for k, v in expected.items()}, rel=1e-4)


def test_the_painters_random_styles_have_each_classs_colours(backbone):
    def with_masks(group, _):
        batch = pairs(group, 256)  # half have the first square, in shades from 0.3 to 1
        return replace(batch, photo=batch.source, mask=spotted_masks(batch.source_label))

    painter = untrained(
        {"train.parts": ("editor", "painter"), "model.edits_masks": True}, backbone=backbone
    ).nets.painter
    painter.fit(Examples(with_masks))
    reds = painter.mapping(torch.randn(500, 16, generator=torch.Generator().manual_seed(0)))[:, 1, 0]
    assert (float(reds.mean()), float(reds.std())) == pytest.approx((0.65, 0.7 / 12**0.5), abs=0.05)


def test_paint_takes_the_tone_of_its_own_class_around_it():
    masks, new = torch.zeros(1, 1, 40, 40, dtype=torch.long), torch.zeros(1, 1, 40, 40, dtype=torch.bool)
    masks[..., 18:22, 18:22], new[..., 14:26, 14:26] = 1, True
    photo, painted = (torch.full((1, 3, 40, 40), shade / 127.5 - 1) for shade in (100, 140))
    result, alpha = set_into(photo, painted, new, masks)
    assert to_pixels(result)[masks[:, 0] == 0].max() <= 101
    assert (to_pixels(result)[masks[:, 0] == 1] == 140).all()
    assert (alpha[new].min(), alpha[..., :12, :].max()) == (1, 0)
