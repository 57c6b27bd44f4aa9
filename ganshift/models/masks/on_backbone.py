"""Mask networks on the frozen backbone, for the recipe `photo`."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.models.architecture import Architecture
from ganshift.models.layers import SLOPE, act, pixel_norm, shift, upsampled, without_autocast
from ganshift.models.masks.method import TEXTURE_DIM, MaskNetworks, class_means
from ganshift.models.method import Batch, Examples, Losses, Optimisation, SharedFake, Start, Step, Terms
from ganshift.models.networks import ImageToImage, Networks
from ganshift.models.photo.backbone import STRIDES, whole_cells
from ganshift.models.photo.decoder import STYLE_WIDTH, Decoder, backbone_reach, with_skip
from ganshift.models.photo.discriminator import PatchDiscriminators, logistic
from ganshift.models.photo.features import channels_last, clipped, encoded, principal, range_term
from ganshift.models.photo.method import suggest_steps
from ganshift.settings.resolve import Plan

SEGMENTER_WIDTHS = (1, 2, 4, 6, 6)  # times `model.base_width`, from half of the size down to a 32nd
SEGMENTER_REACH = 220  # pixels: two kernels and a doubling at each level, and a cell of the last stage
CLASS_EXAMPLES = 160
TEXTURE_STD = 0.5  # along its first direction; about that of a colour
LARGEST_SHIFT = 1 / 32


class NormedConv(nn.Module):
    def __init__(self, width_in: int, width: int, size: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.conv, self.norm = nn.Conv2d(width_in, width, size, stride, (size - 1) // 2), nn.LayerNorm(width)
        nn.init.kaiming_normal_(self.conv.weight, SLOPE)

    def forward(self, x: Tensor) -> Tensor:
        return act(pixel_norm(self.conv(x), self.conv.out_channels, (self.norm.weight, self.norm.bias)))


class Level(nn.Module):
    def __init__(self, stage_width: int, width: int, finer_width: int) -> None:
        super().__init__()
        self.tap, self.residual = NormedConv(stage_width, width, 1), NormedConv(width, width)
        self.narrow = NormedConv(width, finer_width)

    def forward(self, features: Tensor, coarser: Tensor | int) -> Tensor:
        x = self.tap(features) + coarser
        return upsampled(self.narrow(x + self.residual(x)))


class Segmenter(ImageToImage):
    """A light decoder from the backbone's features to a logit for each class and pixel."""

    stride = STRIDES[-1]

    def __init__(self, arch: Architecture, features: Callable[[Tensor], list[Tensor]]) -> None:
        super().__init__()
        self._features, widths = features, [arch.model.base_width * each for each in SEGMENTER_WIDTHS]
        self.receptive_field, self.full_size_width = backbone_reach(arch.model) + SEGMENTER_REACH, widths[0]
        self.levels = nn.ModuleList(
            Level(width, widths[stage + 1], widths[stage])
            for stage, (width, _) in enumerate(arch.model.backbone_layout)
        )
        self.edges = NormedConv(arch.channels, widths[0], 4, 2)
        self.at_half = NormedConv(widths[0], widths[0])
        self.to_logits = nn.Conv2d(widths[0], len(arch.classes), 1)

    def forward(self, photo: Tensor) -> Tensor:
        x: Tensor | int = 0
        for level, features in reversed(list(zip(self.levels, self._features(photo), strict=True))):
            x = level(features, x)
        return upsampled(self.to_logits(self.at_half(self.edges(photo) + x)))


class Painter(Decoder):
    """A mask-to-image generator. It fills a mask with flat colours, and decodes the features of that sketch.

    A class's style is measured, not learnt: its mean colour, and its texture along the directions in which
    the training photos differ most.
    """

    style_stride, blends_in = STRIDES[-1], True
    centres: Tensor
    projections: Tensor
    means: Tensor
    stds: Tensor

    def __init__(self, arch: Architecture, features: Callable[[Tensor], list[Tensor]]) -> None:
        model, classes, numbers = arch.model, len(arch.classes), arch.channels + TEXTURE_DIM
        super().__init__(
            model, nn.Identity(), classes + numbers, arch.channels + 1, shapes=True, styled=False
        )
        self._features, self.channels, (width, _) = features, arch.channels, model.backbone_layout[0]
        self.register_buffer("centres", torch.zeros(classes, width))
        self.register_buffer("projections", torch.zeros(classes, width, TEXTURE_DIM))
        self.register_buffer("means", torch.zeros(classes, numbers))
        self.register_buffer("stds", torch.zeros(model.latent_dim, classes, numbers))

    def mapping(self, codes: Tensor) -> Tensor:
        """Random styles, in which classes go together as in the training photos: a neck with its face."""
        return self.means + torch.einsum("nl,lcs->ncs", codes, self.stds)

    def read_styles(self, photo: Tensor, mask: Tensor, features: list[Tensor] | None = None) -> Tensor:
        """(n, classes, numbers). `features` are the photo's, where the caller has them already."""
        features = features or self._features(photo)
        with without_autocast(photo):
            texture = torch.einsum("ncs,csk->nck", _textures(features, mask) - self.centres, self.projections)
            return torch.cat([class_means(photo, mask), texture], 2)

    def forward(self, mask: Tensor, styles: Tensor) -> Tensor:
        """Not yet clipped. Styles act only through their own classes, so that hair cannot tint the skin."""
        by_pixel = torch.einsum("nchw,ncs->nhws", mask, styles).movedim(3, 1).to(mask.dtype)
        sketch = channels_last(by_pixel[:, : self.channels])
        inputs = channels_last(torch.cat([by_pixel.movedim(1, 3), 2 * mask.movedim(1, 3)], 3).movedim(3, 1))
        output, _ = self.synthesise(inputs, self._features(sketch), mask.new_zeros(1, STYLE_WIDTH))
        return with_skip(sketch, output)

    @torch.no_grad()
    def fit(self, data: Examples) -> None:
        measured = []
        for batch in data.examples(CLASS_EXAMPLES):
            photo, mask = map(whole_cells, batch.photo_and_mask())
            present = mask.amax((2, 3))[..., None]
            measured.append((class_means(photo, mask), _textures(self._features(photo), mask), present))
        colours, textures, present = map(torch.cat, zip(*measured, strict=True))
        counts = present.sum(0).clamp(min=1)
        self.centres.copy_(textures.sum(0) / counts)
        deviations = (textures - self.centres) * present
        for index, own in enumerate(deviations.unbind(1)):
            axes, stds = principal(own, TEXTURE_DIM)
            std = stds[0] * (len(own) / counts[index]).sqrt()
            self.projections[index] = axes.T * TEXTURE_STD / std.clamp(min=1e-2)
        styles = torch.cat([colours, torch.einsum("ncs,csk->nck", deviations, self.projections)], 2)
        self.means.copy_(styles.sum(0) / counts)
        # Scaled, so that a rare class varies as much as it does where it is present.
        varying = (styles - self.means) * present * (len(styles) / counts).sqrt()
        axes, stds = principal(varying.flatten(1), len(self.stds))
        self.stds.copy_((axes * stds[:, None]).view_as(self.stds))


def _textures(features: list[Tensor], mask: Tensor) -> Tensor:
    return class_means(features[0].to(mask.dtype), F.avg_pool2d(mask, STRIDES[0]))


class Fake:
    """A photo painted anew from its mask and its own styles. The discriminator sees both shifted alike."""

    def __init__(self, networks: Networks, batch: Batch) -> None:
        self.photo, mask = map(whole_cells, batch.photo_and_mask())
        shifts, backbone = (2 * batch.augments[:, 1, 2:4] - 1) * LARGEST_SHIFT, networks.generator.backbone
        self.real = encoded(shift(self.photo, shifts), backbone)
        styles = networks.painter.read_styles(self.real.image, shift(mask, shifts), self.real.features)
        self.unclipped = networks.painter(mask, styles)
        self.image = clipped(self.unclipped)
        self.seen = encoded(shift(self.image, shifts), backbone)


class MasksOnBackbone(MaskNetworks):
    title = "mask networks of photo"

    @classmethod
    def adapt(cls, plan: Plan) -> None:
        """A run in which they learn is shorter, and its rates fall on a cosine."""
        parts = plan.settings.train.parts
        if parts != ("editor",):
            plan.suggest("mask networks", {"train.schedule": "cosine", "train.last_share": 0.1})
        if "painter" in parts:
            suggest_steps(plan, 2000)
        if parts == ("segmenter",):
            own = {"train.steps": 1500, "train.beta1": 0.9, "train.lr": 3e-3, "data.crop": 0.5}
            plan.suggest("a segmenter alone", own)

    @classmethod
    def networks(cls, arch: Architecture, networks: Networks) -> None:
        features = networks.generator.backbone.forward  # not as a child, so that a model file holds it once
        if "painter" in arch.model.parts:
            networks.painter = Painter(arch, features)
        if "segmenter" in arch.model.parts:
            networks.segmenter = Segmenter(arch, features)

    @classmethod
    def discriminators(cls, arch: Architecture, networks: Networks) -> None:
        if "painter" in arch.model.parts:
            networks.paint_critic = PatchDiscriminators(arch, arch.channels, 1)

    def fit_statistics(self, data: Examples, start: Start | None) -> None:
        if "painter" in self.settings.train.parts:
            self.nets.painter.fit(data)

    def optimisation(self) -> dict[str, Optimisation]:
        return {"paint_critic": Optimisation(lr_multiplier=0.5)}

    def cropped(self, image: Tensor) -> Tensor:
        return whole_cells(image)

    def painter_step(self, step: Step) -> dict[str, Losses]:
        fake = SharedFake(step.batch, lambda part: Fake(self.nets, part))
        return {
            "paint_critic": step.update(
                ["paint_critic"], lambda part: self.discriminator_terms(fake.peek(part))
            ),
            "painter": step.update(["painter"], lambda part: self.painter_terms(fake.take(part))),
        }

    def discriminator_terms(self, fake: Fake) -> Terms:
        levels = self.nets.paint_critic.all_heads(*fake.real.joined(fake.seen))
        smoothing = self.settings.loss.smoothing
        reals, fakes = zip(*(each.chunk(2) for each in levels), strict=True)
        return {
            "critic_real": (1, torch.stack([logistic(each, smoothing).mean() for each in reals]).sum()),
            "critic_fake": (1, torch.stack([logistic(-each, smoothing).mean() for each in fakes]).sum()),
        }

    def painter_terms(self, fake: Fake) -> Terms:
        levels, weight = self.nets.paint_critic.all_heads(*fake.seen), self.settings.loss.painting
        by_stage = list(map(F.l1_loss, fake.seen.features, fake.real.features))
        return {
            "painting": (weight, F.l1_loss(fake.image, fake.photo)),
            "matching": (weight, torch.stack(by_stage).mean()),
            "realism": (0.6, torch.stack([logistic(each).mean() for each in levels]).sum()),
            "range": range_term(fake.unclipped),
        }
