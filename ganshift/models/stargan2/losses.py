"""The generator's work on a training batch, and the losses that read it."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.models.architecture import Architecture
from ganshift.models.layers import mask_distance, shift, straight_through
from ganshift.models.method import Batch
from ganshift.models.networks import Networks

NEARLY_SHUT = -4  # the logit of a gate that lets 2% through

StyleSource = Callable[[Networks, Batch, int], Tensor]
"""Makes the first (0) or the second (1) target style of each sample."""


def latent_style(networks: Networks, batch: Batch, which: int) -> Tensor:
    return networks.mapping(batch.codes[:, which], batch.target_label)


@torch.no_grad()
def reference_style(networks: Networks, batch: Batch, which: int) -> Tensor:
    return networks.style_encoder(batch.references[:, which], batch.target_label)


def mixed_style(networks: Networks, batch: Batch, which: int, *, passed_back: float = 0) -> Tensor:
    """Latent for the even samples of the global batch, and from references for the odd ones.

    The style encoder gets the fraction `passed_back` of the latter's gradient.
    """
    style = latent_style(networks, batch, which).clone()
    odd = slice(1 - batch.first % 2, None, 2)
    if len(references := batch.references[odd, which]):
        with torch.set_grad_enabled(passed_back > 0 and torch.is_grad_enabled()):
            found = networks.style_encoder(references, batch.target_label[odd])
        style[odd] = found.detach().lerp(found, passed_back)  # the same values, with a scaled gradient
    elif passed_back:  # all workers must have gradients for the same weights
        style = style + 0 * networks.style_encoder(batch.references[:, which], batch.target_label)
    return style


class Fake:
    def __init__(self, networks: Networks, batch: Batch, style_source: StyleSource) -> None:
        self._networks, self.batch, self.style_source = networks, batch, style_source
        self._content = networks.generator.encode(batch.source, batch.mask)
        self.style = batch.only_edited(style_source(networks, batch, 0), networks.arch)
        self.image, self.gate = self._generate(self.style)

    @torch.no_grad()
    def restyled(self, style_source: StyleSource, which: int) -> Tensor:
        style = style_source(self._networks, self.batch, which)
        return self._generate(self.batch.only_edited(style, self._networks.arch))[0]

    def _generate(self, style: Tensor) -> tuple[Tensor, Tensor | None]:
        image, gate = self._networks.generator.image_and_gate(self._content, style)
        return straight_through(image) if self._networks.arch.model.edits_masks else image, gate


def style_reconstruction(networks: Networks, fake: Fake) -> Tensor:
    found = networks.style_encoder(fake.image, fake.batch.target_label)
    return F.l1_loss(fake.batch.only_edited(found, networks.arch), fake.style)


def diversity(fake: Fake, cell: int) -> Tensor:
    return _pooled_l1(fake.image, fake.restyled(fake.style_source, 1), cell)


def cycle(networks: Networks, fake: Fake, cell: int, *, train_encoder: bool) -> Tensor:
    batch, model = fake.batch, networks.arch.model
    with torch.set_grad_enabled(train_encoder):
        own_style = networks.style_encoder(batch.source, batch.source_label)
    # Else the edit would leave traces of what it removes, to find its way back by.
    start = fake.image.detach() if model.blend else fake.image
    back = networks.generator(start, batch.only_edited(own_style, networks.arch), batch.mask)
    return mask_distance(back, batch.source) if model.edits_masks else _pooled_l1(back, batch.source, cell)


def imitation(networks: Networks, batch: Batch) -> Tensor:
    """The energy score, which is least where latent styles are distributed as those of references are."""
    first, second = (latent_style(networks, batch, which) for which in (0, 1))
    read = reference_style(networks, batch, 0)
    gaps = (batch.only_edited(gap, networks.arch) for gap in (first - read, second - read, first - second))
    from_first, from_second, between = (gap.norm(dim=1) for gap in gaps)
    return (from_first + from_second - between).mean()


def content(fake: Fake, slack: float) -> Tensor:
    source, references = fake.batch.source, fake.batch.references
    moved = (fake.image - source).abs().mean((1, 2, 3))
    return (moved - slack * (references - source[:, None]).abs().mean((1, 2, 3, 4))).relu().mean()


def open_gate(gate: Tensor) -> Tensor:
    return F.softplus(NEARLY_SHUT - gate).mean()


def cross_entropy(arch: Architecture, heads: Tensor, label: Tensor) -> Tensor:
    """Over each group's heads: (samples, groups)."""
    groups = zip(heads[:, :, 0].split(arch.groups.sizes, dim=1), label.T, strict=True)
    return torch.stack([F.cross_entropy(*each, reduction="none") for each in groups], 1)


def over_groups(losses: Tensor, batch: Batch) -> Tensor:
    """Half the mean over all groups and half over the edited ones, which many groups would drown."""
    if batch.edited is None:
        return losses.mean()
    return (losses.mean() + ((losses * batch.edited).sum(1) / batch.edited.sum(1)).mean()) / 2


def _pooled_l1(one: Tensor, other: Tensor, cell: int) -> Tensor:
    """Between the means of squares that are `cell` pixels wide."""
    if cell <= 1:
        return F.l1_loss(one, other)
    return F.avg_pool2d(one - other, min(cell, *one.shape[2:])).abs().mean()


def augment(images: Tensor, draws: Tensor, probability: float, *, recolour: bool = True) -> Tensor:
    """Of all that the discriminator sees, so that it cannot memorise. `draws` are 12 numbers per image.

    Reals and fakes get the same kinds of change, and each kind is often skipped. The generator
    then gains nothing by imitating them (Karras et al. 2020; Zhao et al. 2020).
    """
    if not probability:
        return images
    hits = (draws[:, :3] < probability).to(draws.dtype)
    if recolour:
        images = _recolour(images, hits[:, :1] * (2 * draws[:, 3:6] - 1))
    images = shift(images, hits[:, 1:2] * (2 * draws[:, 6:8] - 1) / 8)
    return _cut_out(images, draws[:, 8:10], hits[:, 2:3] / 4)


def _recolour(images: Tensor, amounts: Tensor) -> Tensor:
    brightness, saturation, contrast = amounts[:, :, None, None, None].unbind(1)
    grey = images.mean(1, keepdim=True)
    mean = grey.mean((2, 3), keepdim=True)
    images = images + saturation * (images - grey)
    return images + contrast / 2 * (images - mean) + brightness / 2


def _cut_out(images: Tensor, centres: Tensor, reach: Tensor) -> Tensor:
    rows, columns = (
        (torch.linspace(0, 1, size, device=images.device) - centre[:, None]).abs() < reach
        for size, centre in zip(images.shape[2:], centres.unbind(1), strict=True)
    )
    return images.masked_fill(rows[:, None, :, None] & columns[:, None, None, :], 0)
