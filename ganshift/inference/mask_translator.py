"""Editing a photo through its mask: segment it, edit the mask, and paint what changed."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ganshift.inference.draft import Draft
from ganshift.inference.seams import set_into
from ganshift.inference.translator import Edit, Result, Translator, padded
from ganshift.labels.groups import Target
from ganshift.media import images
from ganshift.models.networks import Networks, shared_statistics
from ganshift.runtime.hardware import Hardware

BLANK = (1, 2, 3)  # no real photo is this colour all over, as some are black


def photo_translator(networks: Networks, hardware: Hardware) -> Translator:
    """The one that takes photos, whatever the editor works on."""
    return (MaskTranslator if networks.arch.through_masks else Translator)(networks, hardware)


class MaskTranslator(Translator):
    """A part that the model lacks is left out: with no painter, the result is the mask.

    A style vector is the editor's, and then two styles for each class: a reference's, and a spare for
    a class that neither it nor the source has. Each leads with a weight, so that vectors still add up.
    """

    @torch.no_grad()
    def latent_vectors(self, codes: Tensor, target: Target) -> Tensor:
        codes = self.hardware.upload(codes.to(self.hardware.dtype))
        vectors = [super().latent_vectors(codes, target) if self._has("editor") else codes[:, :0]]
        if self._has("painter"):
            spare = _weighted(self._networks.painter.mapping(codes), 1)
            vectors += [torch.zeros_like(spare), spare]
        return torch.cat(vectors, 1)

    @torch.no_grad()
    def reference_vectors(self, pixels: Tensor, target: Target, masks: Tensor | None = None) -> Tensor:
        masks = self.segment(pixels) if masks is None else masks
        codes = self._photos(pixels).new_zeros(len(pixels), self.arch.model.latent_dim)
        vectors = [
            super().reference_vectors(self._coloured(masks), target) if self._has("editor") else codes[:, :0]
        ]
        if self._has("painter"):
            styles, present = self._read_styles(pixels, masks)
            classes = self.arch.classes
            edited = {each for group in target for each in classes.edited_by(self.groups.members[group])}
            wanted = torch.tensor([each in edited or not target for each in range(len(classes))])
            vectors += [
                _weighted(styles, present & self.hardware.upload(wanted)[:, None]),
                _weighted(self._networks.painter.mapping(codes), 1),
            ]
        return torch.cat(vectors, 1)

    @torch.no_grad()
    def edit(self, pixels: Tensor, vectors: Sequence[Tensor], masks: Tensor | None = None) -> Iterator[Edit]:
        before, length = self.segment(pixels) if masks is None else masks.long(), self.arch.style_dim
        coloured = self._coloured(before)
        edits = super().edit(coloured, [vector[:, :length] for vector in vectors])
        own = self._own_styles(pixels, before) if self._has("painter") else None
        for vector in vectors:
            edit = next(edits) if self._has("editor") else Edit(coloured, masks=(before, before))
            assert edit.masks
            yield self._paint(pixels, own, *edit.masks, vector[:, length:]) if own else edit

    @torch.no_grad()
    def repaint(self, pixels: Tensor, masks: Tensor) -> Tensor:
        """All of each photo anew, from its mask and its own styles."""
        return self._painted(masks, self._read_styles(pixels, masks)[0])

    def editors_view(self, picture: Image.Image, mask: Image.Image | None = None) -> Tensor:
        pixels, masks = self._fitted(picture, mask)
        return self._coloured(self.segment(pixels) if masks is None else masks)

    def as_seen(self, pixels: Tensor) -> Tensor:
        return images.to_pixels(images.to_tensor(pixels, self.arch.channels))

    def finish(self, draft: Draft, picture: Image.Image, strength: float = 1, detail: bool = True) -> Result:
        """A mask has no shades, and a lone mask has no photo to start from, so neither fades."""
        if self._has("painter"):
            if strength < 1 and picture.getextrema() == tuple((each, each) for each in BLANK):
                strength = 1
            return super().finish(draft, picture, strength, detail)
        before, after = masks = self._mask_pictures(draft)
        return Result((after if strength else before).resize(picture.size, Image.Resampling.NEAREST), masks)

    def _paint(
        self, pixels: Tensor, own: tuple[Tensor, Tensor], before: Tensor, after: Tensor, vectors: Tensor
    ) -> Edit:
        given, spare = vectors.unflatten(1, (2, len(self.arch.classes), -1)).unbind(1)
        styles, present = own
        is_given = given[..., :1] > 0
        styles = styles.where(present, spare[..., 1:] / spare[..., :1])
        styles = styles.where(~is_given, given[..., 1:] / given[..., :1])
        restyled = is_given.cpu()[..., 0].gather(1, after.flatten(1)).view_as(after)
        # A photo's edges are softer than its mask's, so what is removed reaches a pixel further.
        reshaped = F.max_pool2d((before != after).float(), 3, stride=1, padding=1) > 0
        new = reshaped | restyled | _is_blank(pixels) | (not self._has("editor"))
        painted, photos = self._painted(after, styles), self.as_seen(pixels)
        if self._networks.painter.blends_in:
            return Edit(*set_into(photos, painted, new, after), (before, after))
        return Edit(painted.where(new[..., None], photos), (~new).float(), (before, after))

    def _own_styles(self, pixels: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
        """Tiles take those of their whole picture."""
        shared = shared_statistics()
        return (
            shared.first(lambda: self._read_styles(pixels, masks))
            if shared
            else self._read_styles(pixels, masks)
        )

    def _read_styles(self, pixels: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
        """Each class's style, and whether the photo shows the class."""
        stride = self._networks.painter.style_stride
        photos, layouts = (padded(each, stride) for each in (self._photos(pixels), self._one_hot(masks)))
        with self.hardware.autocast():
            styles = self._networks.painter.read_styles(photos, layouts)
        present = layouts.amax((2, 3))[..., None] > 0
        return styles.to(photos.dtype), present & ~self.hardware.upload(_is_blank(pixels))

    def _painted(self, masks: Tensor, styles: Tensor) -> Tensor:
        with self.hardware.autocast():
            photos = self._networks.painter(
                padded(self._one_hot(masks), self._networks.painter.stride), styles
            )
        return images.to_pixels(photos[:, :, : masks.shape[1], : masks.shape[2]])

    def _has(self, part: str) -> bool:
        return part in self.arch.model.parts


def _is_blank(pixels: Tensor) -> Tensor:
    """A mask that comes without a photo has a `BLANK` one: (n, 1, 1)."""
    return (pixels == pixels.new_tensor(BLANK)).flatten(1).all(1)[:, None, None]


def _weighted(styles: Tensor, weights: Tensor | int) -> Tensor:
    return (F.pad(styles, (1, 0), value=1) * weights).flatten(1)
