"""The defaults and the step of `photo` on attributes, of photos or of masks."""

from typing import ClassVar

import numpy as np
from torch import nn

from ganshift.config import Settings
from ganshift.labels.groups import USUALLY_MATCHED, Groups
from ganshift.misc.errors import UserError
from ganshift.models.architecture import Architecture
from ganshift.models.method import (
    Batch,
    Examples,
    Losses,
    Optimisation,
    Sampling,
    SharedFake,
    Start,
    Step,
    Terms,
)
from ganshift.models.networks import Generator, Networks
from ganshift.models.photo.attributes import losses
from ganshift.models.photo.attributes.earlier import EarlierGenerator
from ganshift.models.photo.attributes.generator import AttributeGenerator
from ganshift.models.photo.attributes.losses import Fake
from ganshift.models.photo.attributes.statistics import AttributeDiscriminator, fit_groups, fit_windows
from ganshift.models.photo.attributes.styles import AttributeMapping, AttributeStyleEncoder
from ganshift.models.photo.discriminator import Logits, adversarial_loss, fake_loss, real_loss
from ganshift.models.photo.method import D, G, Photo, has_regions, suggest_steps
from ganshift.settings.resolve import Defaults, Plan

ALIGNED_FROM = 0.08  # cropped faces have 0.16, selfies 0.04 and horses 0
MOST_ALIGNED = 200  # values; each has spatial embeddings of about 90,000 weights
WARM_UP, SHORT_RUN = (600, 1500), 2000  # the steps between which the terms go over to their lasting weights
EMBEDDING_DECAY = 16  # over the number of heads; without it, long steps pile up to a noise
INPAINTS_EVERY = 3  # steps
STEPS_PER_VALUE, MOST_STEPS = 600, 12_000  # the second takes about an hour


class PhotoOnAttributes(Photo):
    title = "photo on attributes"
    defaults: ClassVar[Defaults] = Photo.defaults | {
        "data.crop": 0,  # it would move the edit masks
        "data.matched": USUALLY_MATCHED,
        "model.regions": True,
        "model.aligned": True,
        "model.symmetric": True,
        "model.modulated": True,
        "model.framing": None,
        "train.steps": 5000,
        "train.lr": 2e-3,
        "train.beta1": 0.6,
        "train.schedule": "cosine",
        "train.last_share": 0.1,
        "train.ema_ramp": 0.15,  # a long mean evens out the hats and rims that come and go
        "loss.neighbours": 10,
        "loss.contrast": 8,
        "loss.content": 6,
        "loss.style": 30,
        "loss.lead_in": True,
    }
    weightless = ("symmetric",)

    @classmethod
    def applies(cls, settings: Settings) -> bool:
        """Also where there is no editor, and so only the backbone to build."""
        return has_regions(settings)

    @classmethod
    def adapt(cls, plan: Plan) -> None:
        """Images are aligned if they are framed alike, are not cropped, and have at most 200 values.

        Aligned images are drawn symmetrically with `data.flip`, and get a `model.framing` if they are faces.
        Many attributes get 600 steps for each value, up to 12,000. Masks have other weights.
        """
        if plan.settings.data.paired:
            raise UserError("--paired is for two domains, and does not go with model.regions. Drop one.")
        suggest_steps(
            plan, max(plan.settings.train.steps, min(MOST_STEPS, STEPS_PER_VALUE * plan.data.heads))
        )
        if plan.settings.model.edits_masks:  # heavier ones would be met by stray blobs of a class
            weights = {"loss.neighbours": 20, "loss.contrast": 3, "loss.style": 5}
            plan.suggest("masks", weights)
        data = plan.data
        if plan.settings.data.load_size or data.heads > MOST_ALIGNED or data.alignment <= ALIGNED_FROM:
            plan.suggest("images that are not aligned", {"model.aligned": False})
        if plan.settings.model.aligned and plan.is_open("model.framing"):
            plan.suggest("faces", {"model.framing": data.framing(plan.settings.data.image_size)})
        if not (plan.settings.model.aligned and plan.settings.data.flip):
            plan.suggest("images that are not aligned or not flipped", {"model.symmetric": False})

    @classmethod
    def after(cls, start: Architecture, settings: Settings, groups: Groups) -> Defaults:
        """A second warm-up would undo the edits that the model has learnt, and draw one wig on every head."""
        restore, changes = settings.restore, {} if settings.data.flip else {"model.symmetric": False}
        if restore.takes_generator and "step" not in (restore.reset or ()):
            return changes
        before, now = (each.model_dump(exclude={"parts"}) for each in (start.model, settings.model))
        fits = before == now and start.image_size == settings.data.image_size and not changes
        knows = fits and restore.takes_generator and set(groups.heads) <= set(start.groups.heads)
        return changes | {"loss.lead_in": not knows}

    @classmethod
    def _editor(cls, arch: Architecture) -> tuple[Generator, nn.Module, nn.Module]:
        generator = (EarlierGenerator if arch.variant else AttributeGenerator)(arch)
        encoder = AttributeStyleEncoder(
            arch, generator.picture, generator.features, generator.edit_masks.soft
        )
        return generator, AttributeMapping(arch), encoder

    @classmethod
    def discriminators(cls, arch: Architecture, networks: Networks) -> None:
        if arch.has_editor:
            networks.discriminator = AttributeDiscriminator(arch, networks.generator.features)

    @classmethod
    def describe(cls, arch: Architecture) -> str:
        purpose = "to change each group's region" if arch.model.aligned else "for images that are not aligned"
        return super().describe(arch) + (f", {purpose}" if arch.has_editor else "")

    @classmethod
    def sampling(cls, arch: Architecture) -> Sampling:
        return Sampling(mutual=arch.has_editor, matched=arch.has_editor)

    def fit_statistics(self, data: Examples, start: Start | None) -> None:
        super().fit_statistics(data, start)
        fit_groups(self.nets, data)

    def refit_statistics(self, data: Examples, start: Start | None) -> None:
        """Statistics of photos say nothing of masks. Masks need no windows, as classes bound their edits."""
        if not self.arch.has_editor:
            return
        on_masks = self.arch.model.edits_masks
        if start and start.arch.has_editor and start.arch.model.edits_masks != on_masks:
            fit_groups(self.nets, data)
        if on_masks:
            self.nets.discriminator.windows.maps.fill_(1)
        else:
            fit_windows(self.nets, data)

    def optimisation(self) -> dict[str, Optimisation]:
        if not self.arch.has_editor:
            return {}
        embeddings = self.nets.generator.embeddings.parameters()
        return {G: Optimisation(weight_decays=dict.fromkeys(embeddings, EMBEDDING_DECAY / self.arch.heads))}

    def step(self, step: Step) -> dict[str, Losses]:
        """Two updates on one fake. Unlike that of domains, the discriminator was tuned at the full rate."""
        inpaints = self.kind_of_step(step.number)
        fake = SharedFake(step.batch, lambda part: self.generate(part, inpaints=inpaints))
        return {
            "d": step.update([D], lambda part: self.discriminator_terms(fake.peek(part))),
            "g": step.update([G], lambda part: self.generator_terms(step, fake.take(part))),
        }

    def kind_of_step(self, number: int) -> bool:
        """Whether it inpaints."""
        return number % INPAINTS_EVERY == 0

    def generate(self, batch: Batch, *, inpaints: bool = False) -> Fake:
        return Fake(self.nets, batch, inpaints=inpaints, mutual=not self.settings.custom.transforms)

    def discriminator_terms(self, fake: Fake) -> Terms:
        levels, smoothing = (
            self.nets.discriminator.all_heads(*fake.real.joined(fake.seen)),
            self.settings.loss.smoothing,
        )
        reals, fakes = (
            Logits(half, fake.mask) for half in zip(*(each.chunk(2) for each in levels), strict=True)
        )
        return {
            "real": (1, real_loss(reals, fake.edits, smoothing)),
            "fake": (1, fake_loss(fakes, fake.asked, reals, fake.edits, smoothing)),
        }

    def generator_terms(self, step: Step, fake: Fake) -> Terms:
        logits = Logits(self.nets.discriminator.all_heads(*fake.seen), fake.mask)
        if fake.inpaints:
            return {
                "adversarial": (1, adversarial_loss(logits, fake.asked)),
                "inpainting": (20, losses.inpainting(fake)),
            }
        # `neighbours` and `contrast` get an edit started, and would then exaggerate it. The discriminator
        # would stop every early edit, but later only it can tell a face from a caricature.
        loss, late = self.settings.loss, step.scheduled(self.warmed_up)
        on_masks = self.arch.model.edits_masks
        terms: Terms = {
            "adversarial": (1 if on_masks else 1 + 2 * late, adversarial_loss(logits, fake.asked)),
            "neighbours": (loss.neighbours * (2 - late), losses.neighbours(fake)),
            "contrast": (loss.contrast * (2 - late), losses.contrast(fake)),
            "content": (loss.content * (0.2 + 0.8 * late), losses.content(fake)),
            "style": (loss.style * late**2, losses.style(fake)),  # any sooner, it would dye the hair
        }
        if on_masks:
            terms["outline"] = 60, losses.outline(fake)
        return step.with_custom_losses(terms, fake.batch, fake.image, fake.source.image, fake.style)

    def warmed_up(self, step: int) -> float:
        """From 0 to 1 over the steps `WARM_UP`, which come sooner in a short run."""
        if not self.settings.loss.lead_in:
            return 1
        length = self.settings.train.schedule_steps or self.settings.train.steps
        return float(np.interp(step / min(1, length / SHORT_RUN), WARM_UP, (0, 1)))
