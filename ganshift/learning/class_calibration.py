"""What the painter of `photo` measures of each class before its first step, and then keeps."""

from collections.abc import Iterable

import torch

from ganshift.learning.batch import Batch
from ganshift.learning.calibration import principal
from ganshift.models.networks import Networks
from ganshift.models.photo.painter import class_means, textures
from ganshift.models.photo.styles import whole_cells

CLASS_EXAMPLES = 160
TEXTURE_SPREAD = 0.5  # along its first direction; about that of a colour


@torch.no_grad()
def describe_classes(networks: Networks, examples: Iterable[Batch]) -> None:
    painter, measured = networks.painter, []
    for batch in examples:
        photo, mask = map(whole_cells, batch.photo_and_mask())
        features = networks.generator.backbone(photo)
        measured.append((class_means(photo, mask), textures(features, mask), mask.amax((2, 3))[..., None]))
    colours, texture, present = map(torch.cat, zip(*measured, strict=True))
    counts = present.sum(0).clamp(min=1)
    painter.centres.copy_(texture.sum(0) / counts)
    deviations = (texture - painter.centres) * present
    for index, own in enumerate(deviations.unbind(1)):
        axes, spreads = principal(own, painter.projections.shape[2])
        spread = spreads[0] * (len(own) / counts[index]).sqrt()
        painter.projections[index] = axes.T * TEXTURE_SPREAD / spread.clamp(min=1e-2)
    styles = torch.cat([colours, torch.einsum("ncs,csk->nck", deviations, painter.projections)], 2)
    painter.means.copy_(styles.sum(0) / counts)
    # Scaled, so that a rare class varies as much as it does where it is present.
    varying = (styles - painter.means) * present * (len(styles) / counts).sqrt()
    axes, spreads = principal(varying.flatten(1), len(painter.spreads))
    painter.spreads.copy_((axes * spreads[:, None]).view_as(painter.spreads))
