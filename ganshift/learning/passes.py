"""The forward pass of each kind of update. It holds what several of the update's loss terms read."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ganshift.config import Settings
from ganshift.learning.acceleration import uncompiled
from ganshift.learning.attribute_fakes import AttributeFake
from ganshift.learning.augment import augment
from ganshift.learning.batch import Batch
from ganshift.learning.dials import Dials
from ganshift.learning.fakes import Fake
from ganshift.learning.painting import Painting
from ganshift.learning.photo_fakes import PhotoFake
from ganshift.learning.photo_losses import moved
from ganshift.learning.repairs import Repair
from ganshift.learning.updater import Updater
from ganshift.models.networks import Networks
from ganshift.models.photo.styles import whole_cells

REAL, FAKE = 0, 1


@dataclass(frozen=True)
class Context:
    networks: Networks
    settings: Settings
    updater: Updater
    step: int
    """Only for what `recipes.kind_of_step` tells apart. Other numbers come from the dials."""
    dials: Dials


class Pass:
    def __init__(self, context: Context, batch: Batch) -> None:
        self.context, self.batch = context, batch
        self.networks, self.loss = context.networks, context.settings.loss

    def augmented(self, images: Tensor, kind: int) -> Tensor:
        settings = self.context.settings
        recolour = settings.train.recolour and settings.task != "masks"
        return augment(images, self.batch.augments[:, kind], settings.train.augment, recolour=recolour)

    def reals(self) -> tuple[Tensor, Tensor]:
        """As D sees them, and their labels. With several groups, a reference lacks the target's label."""
        batch = self.batch
        if (self.loss.relativistic or self.networks.arch.direction) and batch.edited is None:
            return self.augmented(batch.references[:, 0], REAL), batch.target_label
        return self.augmented(batch.source, REAL), batch.source_label

    def pick(self, heads: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of the whole image, (samples, groups), and of patches, (samples, groups, patches)."""
        picked = self.networks.discriminator.pick.by_group(heads, label)
        return picked[:, :, 0], picked[:, :, 1:]


class DiscriminatorPass(Pass):
    def __init__(self, context: Context, batch: Batch, fake: Tensor) -> None:
        super().__init__(context, batch)
        all_heads = self.networks.discriminator.all_heads
        self.real, self.real_label = self.reals()
        fake = self.augmented(fake.detach(), FAKE)
        if (context.step - 1) % r1_period(context.settings) == 0:
            self.real = self.real.detach().requires_grad_()
            with uncompiled():  # compiled code cannot be differentiated twice
                self.real_heads = all_heads(self.real)
            fake_heads = all_heads(fake)
        else:
            self.real_heads, fake_heads = all_heads(torch.cat([self.real, fake])).chunk(2)
        self.real_logits, self.real_patches = self.pick(self.real_heads, self.real_label)
        self.fake_logits, self.fake_patches = self.pick(fake_heads, batch.target_label)


class GeneratorPass(Pass):
    def __init__(self, context: Context, batch: Batch, fake: Fake, *, train_encoder: bool = True) -> None:
        super().__init__(context, batch)
        self.fake, self.source, self.train_encoder = fake, batch.source, train_encoder
        self.heads = self.networks.discriminator.all_heads(self.augmented(fake.image, FAKE))
        self.logits, self.patches = self.pick(self.heads, batch.target_label)


class PhotoDiscriminatorPass(Pass):
    def __init__(self, context: Context, batch: Batch, fake: PhotoFake) -> None:
        super().__init__(context, batch)
        real, own, other = fake.source, batch.source_label, batch.target_label
        if self.networks.arch.direction:  # no source shows the target
            real, own, other = real.joined(fake.reference), torch.cat([own, other]), torch.cat([other, own])
        self.real_label, self.other_label = own, other
        logits = self.networks.discriminator.all_heads(*real.joined(fake.shifted))
        halves = (each.split([len(own), len(batch)]) for each in logits)
        self.real_logits, self.fake_logits = zip(*halves, strict=True)


class PhotoGeneratorPass(Pass):
    def __init__(self, context: Context, batch: Batch, fake: PhotoFake) -> None:
        super().__init__(context, batch)
        self.fake, self.source = fake, fake.source.image
        self.labels = batch.source_label, batch.target_label
        self.shifted_subject = None if fake.subject is None else moved(fake.subject, fake.shifts)
        encoder = self.networks.style_encoder
        self.found_style = encoder.read(*fake.shifted, batch.target_label, self.shifted_subject)


class AttributeDiscriminatorPass(Pass):
    def __init__(self, context: Context, batch: Batch, fake: AttributeFake) -> None:
        super().__init__(context, batch)
        self.fake, logits = fake, self.networks.discriminator.all_heads(*fake.real.joined(fake.shifted))
        self.real_logits, self.fake_logits = zip(*(each.chunk(2) for each in logits), strict=True)


class AttributeGeneratorPass(Pass):
    def __init__(self, context: Context, batch: Batch, fake: AttributeFake) -> None:
        super().__init__(context, batch)
        self.fake, self.source = fake, fake.source.image
        self.logits = self.networks.discriminator.all_heads(*fake.shifted)


class RepairPass(Pass):
    def __init__(self, context: Context, batch: Batch, fake: AttributeFake) -> None:
        super().__init__(context, batch)
        assert isinstance(fake, Repair)
        self.fake, self.source = fake, fake.source.image
        self.logits = self.networks.discriminator.all_heads(*fake.shifted)


class PhotoPaintCriticPass(Pass):
    def __init__(self, context: Context, batch: Batch, fake: Painting) -> None:
        super().__init__(context, batch)
        logits = self.networks.paint_critic.all_heads(*fake.real.joined(fake.shifted))
        self.real_logits, self.fake_logits = zip(*(each.chunk(2) for each in logits), strict=True)


class PhotoPainterPass(Pass):
    def __init__(self, context: Context, batch: Batch, fake: Painting) -> None:
        super().__init__(context, batch)
        self.fake, self.logits = fake, self.networks.paint_critic.all_heads(*fake.shifted)


class SegmenterPass(Pass):
    def __init__(self, context: Context, batch: Batch) -> None:
        super().__init__(context, batch)
        photo, self.mask = batch.photo_and_mask()
        if self.networks.arch.is_photo:
            photo, self.mask = whole_cells(photo), whole_cells(self.mask)
        self.probabilities = self.networks.segmenter(photo).to(self.mask.dtype).softmax(1)


class PaintCriticPass(Pass):
    def __init__(self, context: Context, batch: Batch) -> None:
        super().__init__(context, batch)
        (photo, mask), painter = batch.photo_and_mask(), self.networks.painter
        with torch.no_grad():
            painted = painter(mask, painter.read_styles(photo, mask))
        logits = self.networks.paint_critic(torch.cat([photo, painted]), torch.cat([mask, mask]))[-1]
        self.real_logits, self.fake_logits = logits.chunk(2)


class PainterPass(Pass):
    def __init__(self, context: Context, batch: Batch) -> None:
        super().__init__(context, batch)
        self.photo, self.mask = batch.photo_and_mask()
        self.styles = self.networks.painter.read_styles(self.photo, self.mask)
        self.painted = self.networks.painter(self.mask, self.styles)
        *self.features, self.logits = self.networks.paint_critic(self.painted, self.mask)
        with torch.no_grad():
            *self.real_features, _ = self.networks.paint_critic(self.photo, self.mask)


def r1_period(settings: Settings) -> int:
    return settings.loss.r1_every if settings.train.recipe == "fast" else 1
