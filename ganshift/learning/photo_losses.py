"""The terms that `photo` minimises. Each is a mean over samples, and compares nothing across them.

`logits` holds a tensor of (samples, domains, patches) for each critic. Labels are (samples, 1).
`subject` is each patch's share of the source's subject, (samples, 1, rows, columns), if the model finds one.
"""

from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.models.photo.backbone import STRIDES
from ganshift.models.photo.discriminator import MATCHED_STAGES, PatchBank

CRITIC_WEIGHTS = (1.5, 1, 1, 1, 1)  # on the pixels, and on each stage
OTHER_DOMAIN = 0.25  # how much it counts that an image does not pass for the other domain of its sample
REPULSION = 0.4
SMALL_CHANGE = 0.1
SUBJECTS_FREEDOM = 0.7  # the share of `content` that a subject is spared
STYLE_FADES_BELOW = 0.15  # the share of the image that a subject fills
STRUCTURE_STAGES = (1, 2)
PARTNER_PIXELS = 0.5


def real(logits: Sequence[Tensor], own: Tensor, smoothing: float = 0) -> Tensor:
    return _logistic(logits, own, 1, smoothing).sum(0).mean()


def fake(
    logits: Sequence[Tensor],
    target: Tensor,
    of_reals: Sequence[Tensor],
    own: Tensor,
    other: Tensor,
    smoothing: float = 0,
) -> Tensor:
    """A real image of another domain counts as a fake too, which teaches what sets the domains apart."""
    fakes = _logistic(logits, target, -1, smoothing).sum(0)
    other_reals = _logistic(of_reals, other, -1, smoothing).sum(0) * (own != other)[:, 0]
    return (1 - OTHER_DOMAIN) * fakes.mean() + OTHER_DOMAIN * other_reals.mean()


def adversarial(logits: Sequence[Tensor], own: Tensor, target: Tensor) -> Tensor:
    """The output should pass for its target, and no longer for its source's domain."""
    by_critic = (
        _logistic(logits, target, 1) + OTHER_DOMAIN * _logistic(logits, own, -1) * (own != target)[:, 0]
    )
    return (
        torch.stack([weight * each for weight, each in zip(CRITIC_WEIGHTS, by_critic, strict=True)])
        .sum(0)
        .mean()
    )


def neighbours(
    features: list[Tensor],
    banks: Iterable[PatchBank],
    own: Tensor,
    target: Tensor,
    subject: Tensor | None = None,
) -> Tensor:
    """Draws each patch to the most similar real one of the target, and from that of the source's domain.

    Unlike a critic's, this pull is right from the first step, and never fades. It is three times as
    strong on the subject as beside it.
    """
    terms, repulsion = [], REPULSION * (own != target)[:, :, None]
    for stage, bank in zip(MATCHED_STAGES, banks, strict=True):
        patches = unit_patches(features[stage])
        pull = bank.nearest(patches, target[:, 0]) - repulsion * bank.nearest(patches, own[:, 0])
        cell = STRIDES[stage] // STRIDES[1]
        weights = 1 if subject is None else 0.5 + F.avg_pool2d(subject, cell).flatten(1)
        terms.append(1 - (weights * (patches * pull).sum(2)).mean())
    return torch.stack(terms).sum()


def content(output: Tensor, source: Tensor, subject: Tensor | None = None) -> Tensor:
    """Concave, so that a bold change to the subject costs less than a tint of everything."""
    costs = torch.log1p((output - source).abs().mean(1, keepdim=True) / SMALL_CHANGE)
    if subject is not None:
        costs = costs * (1 - SUBJECTS_FREEDOM * F.interpolate(subject, costs.shape[2:], mode="bilinear"))
    return costs.mean()


def structure(features: list[Tensor], of_source: list[Tensor], shifts: Tensor) -> Tensor:
    """The change in which patches resemble which (Kolkin et al. 2019). The output was moved by `shifts`."""
    terms = []
    for stage in STRUCTURE_STAGES:
        after, before = unit_patches(features[stage]), unit_patches(moved(of_source[stage], shifts))
        terms.append((after @ after.mT - before @ before.mT).to(after.dtype).abs().mean())
    return torch.stack(terms).sum()


def partner(
    output: Tensor, features: list[Tensor], true: Tensor, of_true: list[Tensor], shifts: Tensor
) -> Tensor:
    """Pixels alone would blur whatever the source does not tell. `features` were moved by `shifts`."""
    stages = [
        (own - moved(theirs, shifts)).abs().mean() for own, theirs in zip(features, of_true, strict=True)
    ]
    return PARTNER_PIXELS * F.l1_loss(output, true) + torch.stack(stages).mean()


def style(found: Tensor, asked: Tensor, subject: Tensor | None = None) -> Tensor:
    """It fades as the subject shrinks. Otherwise an empty field would be painted to meet the style."""
    presence = 1 if subject is None else (subject.mean((1, 2, 3)) / STYLE_FADES_BELOW).clamp(max=1) ** 2
    return (presence * (found - asked).square().sum(1)).mean()


def _logistic(logits: Sequence[Tensor], domain: Tensor, sign: int, smoothing: float = 0) -> Tensor:
    """The logistic loss of passing for `domain`, or with -1 of failing to: (critics, samples)."""
    picked = (sign * each.take_along_dim(domain[:, :, None], 1) for each in logits)
    return torch.stack([(F.softplus(-each) + smoothing * each).mean((1, 2)) for each in picked])


def unit_patches(features: Tensor) -> Tensor:
    """(samples, patches, width), in at least single precision."""
    return F.normalize(features.flatten(2).mT.to(torch.promote_types(features.dtype, torch.float32)), dim=2)


def moved(features: Tensor, shifts: Tensor) -> Tensor:
    """As `augment.shift` moves an image, but by parts of a patch."""
    unmoved = torch.eye(2, dtype=shifts.dtype, device=shifts.device).expand(len(shifts), 2, 2)
    windows = torch.cat([unmoved, 2 * shifts.flip(1)[:, :, None]], 2)
    with torch.autocast(features.device.type, enabled=False):
        grid = F.affine_grid(windows, list(features.shape), align_corners=False)
        return F.grid_sample(features.to(grid), grid, padding_mode="reflection", align_corners=False)
