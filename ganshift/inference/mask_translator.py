"""Editing a photo through its mask: segment it, edit the mask, and generate anew what changed."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ganshift.inference.translator import Translation, Translator, padded
from ganshift.labels.groups import Target
from ganshift.media.images import to_pixels, to_tensor
from ganshift.models.networks import Networks, shared_statistics
from ganshift.runtime.hardware import Hardware

BLANK = (1, 2, 3)  # the photo of a mask that has none; no real one is this colour all over, as some are black
TONE_REACH = 6  # pixels, of each of the two blurs that carry a tone inwards
FEW_NEIGHBOURS = 0.01


def photo_translator(networks: Networks, hardware: Hardware) -> Translator:
    """The one that takes photos, whatever the generator works on."""
    return (MaskTranslator if networks.arch.through_masks else Translator)(networks, hardware)


class MaskTranslator(Translator):
    """A part that the model lacks is left out: with no mask-to-image generator, the result is the mask.

    A style vector is the mask generator's, and then two styles for each class: a reference's, and a spare
    for a class that neither it nor the source has. Each leads with a weight, so that vectors still add up.
    """

    def __init__(self, networks: Networks, hardware: Hardware) -> None:
        super().__init__(networks, hardware)
        self._edits, self._paints = self.arch.has_editor, "painter" in self.arch.model.parts
        self.shows_edited_masks = self._edits and self._paints

    @property
    def gives_masks(self) -> bool:
        return not self._paints

    def encode(self, pixels: Tensor) -> Tensor:
        return self._photos(pixels)

    def as_seen(self, pixels: Tensor) -> Tensor:
        return to_pixels(self.encode(pixels))

    def classifier_input(self, images: Tensor, masks: Tensor | None = None) -> Tensor:
        return self._coloured(self.segment(images) if masks is None else masks)

    @torch.no_grad()
    def latent_vectors(self, codes: Tensor, target: Target) -> Tensor:
        codes = self._uploaded(codes)
        vectors = [super().latent_vectors(codes, target) if self._edits else codes[:, :0]]
        if self._paints:
            spare = _weighted(self.networks.painter.mapping(codes), 1)
            vectors += [torch.zeros_like(spare), spare]
        return torch.cat(vectors, 1)

    @torch.no_grad()
    def reference_vectors(self, images: Tensor, target: Target, masks: Tensor | None = None) -> Tensor:
        images, masks = self._uploaded(images), self.segment(images) if masks is None else masks
        codes = images.new_zeros(len(images), self.arch.model.latent_dim)
        vectors = [super().reference_vectors(self._one_hot(masks), target) if self._edits else codes[:, :0]]
        if self._paints:
            styles, present = self._read_styles(images, masks)
            classes = self.arch.classes
            edited = {each for group in target for each in classes.edited_by(self.groups.members[group])}
            wanted = torch.tensor([each in edited or not target for each in range(len(classes))])
            vectors += [
                _weighted(styles, present & self.hardware.upload(wanted)[:, None]),
                _weighted(self.networks.painter.mapping(codes), 1),
            ]
        return torch.cat(vectors, 1)

    @torch.no_grad()
    def repaint(self, images: Tensor, masks: Tensor) -> Tensor:
        """All of each photo anew, from its mask and its own styles."""
        return self._painted(masks, self._read_styles(self._uploaded(images), masks)[0])

    def _translate(
        self, images: Tensor, vectors: Sequence[Tensor], masks: Tensor | None
    ) -> Iterator[Translation]:
        before, length = self.segment(images) if masks is None else masks, self.arch.style_dim
        edits = super()._translate(self._one_hot(before), [vector[:, :length] for vector in vectors], None)
        own = self._own_styles(images, before) if self._paints else None
        for vector in vectors:
            after = next(edits).image.argmax(1) if self._edits else before
            both = torch.stack([before, after], 1).byte()
            if own:
                image, alpha = self._paint(images, own, before, after, vector[:, length:])
                yield Translation(images, image, alpha, masks=both)
            else:
                yield Translation(images, self._one_hot(after), masks=both)

    def _paint(
        self, photos: Tensor, own: tuple[Tensor, Tensor], before: Tensor, after: Tensor, vectors: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The result, and its alpha."""
        given, spare = vectors.unflatten(1, (2, len(self.arch.classes), -1)).unbind(1)
        styles, present = own
        is_given = given[..., :1] > 0
        styles = styles.where(present, spare[..., 1:] / spare[..., :1])
        styles = styles.where(~is_given, given[..., 1:] / given[..., :1])
        restyled = is_given[..., 0].gather(1, after.flatten(1)).view_as(after)
        # A photo's edges are softer than its mask's, so what is removed reaches a pixel further.
        reshaped = F.max_pool2d((before != after).float(), 3, stride=1, padding=1) > 0
        new = (reshaped | restyled | _is_blank(photos) | (not self._edits))[:, None]
        painted = self._painted(after, styles)
        if self.networks.painter.blends_in:
            return set_into(photos, painted, new, after[:, None])
        return painted.where(new, photos), new.to(photos)

    def _own_styles(self, photos: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
        """Tiles take those of their whole picture."""
        if shared := shared_statistics():
            return shared.first(lambda: self._read_styles(photos, masks))
        return self._read_styles(photos, masks)

    def _read_styles(self, photos: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
        """Each class's style, and whether the photo shows the class."""
        painter = self.networks.painter
        layouts = padded(self._one_hot(masks), painter.style_stride)
        with self.hardware.inference():
            styles = painter.read_styles(padded(photos, painter.style_stride), layouts)
        present = layouts.amax((2, 3))[..., None] > 0
        return styles.to(photos.dtype), present & ~_is_blank(photos)

    def _painted(self, masks: Tensor, styles: Tensor) -> Tensor:
        painter, (height, width) = self.networks.painter, masks.shape[1:]
        with self.hardware.inference():
            photos = painter(padded(self._one_hot(masks), painter.stride), styles)
        return photos[:, :, :height, :width].clamp(-1, 1).to(self.hardware.dtype)


def set_into(photos: Tensor, painted: Tensor, new: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """The photos with their `new` pixels painted so that no seam shows, and the paint's alpha.

    Paint takes on the tone of the nearby photo, class by class: skin that of skin, and not of hair.
    `new` and `masks` have one channel.
    """
    toned = painted
    for each in masks[new].unique():
        known = ((masks == each) & ~new).to(photos)
        offset = _blurred(known * (photos - painted)) / (_blurred(known) + FEW_NEIGHBOURS)
        toned = toned + offset * (masks == each)
    alpha = F.avg_pool2d(F.max_pool2d(new.to(photos), 3, 1, 1), 3, 1, 1, count_include_pad=False)
    return photos.lerp(toned, alpha).clamp(-1, 1), alpha


def _blurred(images: Tensor) -> Tensor:
    side = 2 * TONE_REACH + 1
    for _ in range(2):
        images = F.avg_pool2d(F.avg_pool2d(F.pad(images, [TONE_REACH] * 4), (side, 1), 1), (1, side), 1)
    return images


def _is_blank(photos: Tensor) -> Tensor:
    """(n, 1, 1)."""
    blank = to_tensor(photos.new_tensor(BLANK).view(1, 1, 1, 3), photos.shape[1], photos.dtype)
    return ((photos - blank).abs().amax((1, 2, 3)) < 1e-4)[:, None, None]


def _weighted(styles: Tensor, weights: Tensor | int) -> Tensor:
    return (F.pad(styles, (1, 0), value=1) * weights).flatten(1)
