"""The defaults and the step of `photo` on attributes: of photos, and by a plainer method of masks."""

from collections.abc import Hashable
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from ganshift.config import Settings
from ganshift.labels.groups import USUALLY_MATCHED, Groups
from ganshift.misc.console import log
from ganshift.misc.errors import UserError
from ganshift.models.architecture import Architecture
from ganshift.models.layers import mask_distance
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
from ganshift.models.photo.attributes.edit_masks import is_symmetric
from ganshift.models.photo.attributes.fakes import LARGEST_SHIFT, Fake, Pairs, Shift, Zoom, edit, inpainting
from ganshift.models.photo.attributes.generator import AttributeGenerator
from ganshift.models.photo.attributes.statistics import AttributeDiscriminator, fit_group, fit_probes
from ganshift.models.photo.attributes.styles import AttributeMapping, AttributeStyleEncoder
from ganshift.models.photo.discriminator import Logits, adversarial_loss, fake_loss, real_loss
from ganshift.models.photo.features import range_term
from ganshift.models.photo.method import D, G, Photo, has_regions
from ganshift.settings.resolve import Defaults, Plan

ALIGNED_FROM = 0.08  # cropped faces have 0.16, selfies 0.04 and horses 0
MOST_ALIGNED = 200  # values; each has spatial embeddings of about 90,000 weights
WARM_UP, SHORT_RUN = (600, 1500), 2000  # the steps between which the terms go over to their lasting weights
WITHOUT_FLOW, FULL_RUN = 2750, 5000
EMBEDDING_DECAY = 16  # over the number of heads; without it, long steps pile up to a noise
USUAL, BESIDE, CONFINED = 2, 3, 4  # sampling weights

Task = Literal["edit", "inpainting", "cycle"]


class Attributes(Photo):
    """What is alike on photos and on masks."""

    defaults: ClassVar[Defaults] = Photo.defaults | {
        "data.crop": 0,  # it would move the edit masks
        "data.matched": (),
        "model.regions": True,
        "model.aligned": True,
        "train.lr": 2e-3,
        "train.beta1": 0.6,
        "train.schedule": "cosine",
        "train.last_share": 0.1,
        "loss.lead_in": True,
    }
    weightless = ("symmetric",)

    @classmethod
    def adapt(cls, plan: Plan) -> None:
        """Images are aligned if they are framed alike, are not cropped, and have at most 200 values."""
        if plan.settings.data.paired:
            raise UserError("--paired is for two domains, and does not go with model.regions. Drop one.")
        super().adapt(plan)
        data = plan.data
        if plan.settings.data.load_size or data.heads > MOST_ALIGNED or data.alignment <= ALIGNED_FROM:
            plan.suggest("images that are not aligned", {"model.aligned": False})

    @classmethod
    def _editor(cls, arch: Architecture) -> tuple[Generator, nn.Module, nn.Module]:
        generator = AttributeGenerator(arch)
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

    def fit_statistics(self, data: Examples, start: Start | None) -> None:
        super().fit_statistics(data, start)
        self._fit_groups(data)

    def refit_statistics(self, data: Examples, start: Start | None) -> None:
        """What was measured on photos says nothing of masks, and confining gives other edit masks."""
        old, new = start.arch if start else self.arch, self.arch.model
        if old.has_editor and (old.model.edits_masks, old.model.confines) != (new.edits_masks, new.confines):
            self._fit_groups(data)

    def _fit_groups(self, data: Examples) -> None:
        for group in range(len(self.arch.groups.members)):
            fit_group(self.nets, group, data)

    def step(self, step: Step) -> dict[str, Losses]:
        """Two updates on one fake. Unlike that of domains, the discriminator was tuned at the full rate."""
        task, warps = self.task(step.number), self.warps(step.number)
        fake = SharedFake(step.batch, lambda part: self.generate(part, task, warps=warps))
        return {
            "d": step.update([D], lambda part: self.discriminator_terms(fake.peek(part))),
            "g": step.update([G], lambda part: self.generator_terms(step, task, fake.take(part))),
        }

    def kind_of_step(self, number: int) -> Hashable:
        return self.task(number), self.warps(number)

    def generate(self, batch: Batch, task: Task = "edit", *, warps: bool = True) -> Fake:
        pairs = self.pairs(batch, task)
        if task == "edit":
            return edit(pairs, warps=warps)
        return inpainting(pairs, warps=warps, cycle=task == "cycle")

    def discriminator_terms(self, fake: Fake) -> Terms:
        pairs, smoothing = fake.pairs, self.settings.loss.smoothing
        levels = self.nets.discriminator.all_heads(*pairs.real.joined(fake.seen))
        of_reals, of_fakes = zip(*(each.chunk(2) for each in levels), strict=True)
        reals, fakes = Logits(of_reals, pairs.real_masks), Logits(of_fakes, pairs.seen_masks)
        wanted = pairs.edits._replace(target=fake.wanted)
        return {
            "real": (1, real_loss(reals, pairs.edits, smoothing)),
            "fake": (1, fake_loss(fakes, wanted, reals, pairs.edits, smoothing)),
        }

    def generator_terms(self, step: Step, task: Task, fake: Fake) -> Terms:
        in_range = {"range": range_term(fake.output.image)}
        if task != "edit":
            return self.inpainting_terms(fake) | in_range
        terms, pairs = self.edit_terms(fake, step.scheduled(self.warmed_up)) | in_range, fake.pairs
        return step.with_custom_losses(terms, pairs.batch, fake.image, pairs.source.image, fake.style)

    def logits(self, fake: Fake) -> Logits:
        return Logits(self.nets.discriminator.all_heads(*fake.seen), fake.pairs.seen_masks)

    def warmed_up(self, step: int) -> float:
        """From 0 to 1 over the steps `WARM_UP`, which come sooner in a short run."""
        if not self.settings.loss.lead_in:
            return 1
        return float(np.interp(self._paced(step, SHORT_RUN), WARM_UP, (0, 1)))

    def _paced(self, step: int, full: int) -> float:
        """A run of fewer than `full` steps counts them faster, so that it reaches `full` at its end."""
        length = self.settings.train.schedule_steps or self.settings.train.steps
        return step / min(1, length / full)

    def warps(self, step: int) -> bool:
        return False

    def task(self, step: int) -> Task:
        raise NotImplementedError

    def pairs(self, batch: Batch, task: Task) -> Pairs:
        raise NotImplementedError

    def edit_terms(self, fake: Fake, late: float | Tensor) -> Terms:
        """`late` is how far the warm-up has come."""
        raise NotImplementedError

    def inpainting_terms(self, fake: Fake) -> Terms:
        raise NotImplementedError


class PhotoOnAttributes(Attributes):
    title = "photo on attributes"
    defaults: ClassVar[Defaults] = Attributes.defaults | {
        "data.matched": USUALLY_MATCHED,
        "model.modulated": True,
        "model.symmetric": True,
        "model.confines": True,
        "model.warps": True,
        "train.steps": 5000,
        "train.ema_ramp": 0.15,  # a long mean evens out the hats and rims that come and go
        "loss.neighbours": 10,
        "loss.contrast": 7,
        "loss.traces": 8,
        "loss.probe": 10,
        "loss.others_kept": 22,
        "loss.content": 4,
        "loss.structure": 7,
        "loss.style": 30,
    }

    @classmethod
    def applies(cls, settings: Settings) -> bool:
        return has_regions(settings) and "editor" in settings.model.parts and not settings.model.edits_masks

    @classmethod
    def adapt(cls, plan: Plan) -> None:
        """Only aligned images are confined and warped, and with `data.flip` drawn symmetrically."""
        super().adapt(plan)
        if not plan.settings.model.aligned:
            unaligned = dict.fromkeys(("model.symmetric", "model.confines", "model.warps"), False)
            plan.suggest("images that are not aligned", unaligned)
        if not plan.settings.data.flip:
            plan.suggest("data.flip", {"model.symmetric": False})

    @classmethod
    def after(cls, start: Architecture, settings: Settings, groups: Groups) -> Defaults:
        """A second warm-up would undo the edits that the model has learnt, and draw one wig on every head."""
        restore, changes = settings.restore, {} if settings.data.flip else {"model.symmetric": False}
        if restore.takes_generator and "step" not in (restore.reset or ()):
            return changes
        before, now = (each.model_dump(exclude={"parts", "warps"}) for each in (start.model, settings.model))
        fits = before == now and start.image_size == settings.data.image_size and not changes
        knows = fits and restore.takes_generator and set(groups.heads) <= set(start.groups.heads)
        return changes | {"loss.lead_in": not knows}

    @classmethod
    def sampling(cls, arch: Architecture) -> Sampling:
        """Many sources that need no edit would teach the generator to skip those that it misreads."""
        return Sampling(mutual=True, matched=True, unchanged=0.075)

    def refit_statistics(self, data: Examples, start: Start | None) -> None:
        """The probes wait until the edit masks are final, since they read only what lies within them."""
        super().refit_statistics(data, start)
        if "editor" not in self.settings.train.parts:
            return
        for at, group in enumerate(self.arch.groups.members):
            fit_probes(self.nets, at, data)
            if self.nets.generator.edit_masks.confined[self.arch.heads_of(at).start]:
                log.info(
                    f"Edits of {group.name} stay where images align, as in the face. "
                    "In a new run, --set model.confines=false lets them change the whole frame."
                )

    def sampling_weights(self) -> list[int] | None:
        """Eyeglasses are learnt long before a gender, or a hat, which has no eyes or nose to go by."""
        generator = self.nets.generator
        if not generator.flow_head:
            return None
        confined = generator.edit_masks.confined > 0
        zones = generator.clearing.zones if generator.clearing else torch.zeros_like(confined)
        beside = torch.cat([each.any().expand(len(each)) for each in zones.split(self.arch.groups.sizes)])
        return torch.where(confined, CONFINED, torch.where(beside, BESIDE, USUAL)).tolist()

    def optimisation(self) -> dict[str, Optimisation]:
        embeddings = self.nets.generator.embeddings.parameters()
        return {G: Optimisation(weight_decays=dict.fromkeys(embeddings, EMBEDDING_DECAY / self.arch.heads))}

    def task(self, step: int) -> Task:
        """Every third step is an inpainting. Once there are edits to undo, half of those are cycles."""
        return "edit" if step % 3 else "cycle" if step % 6 == 0 and self.warmed_up(step) else "inpainting"

    def warps(self, step: int) -> bool:
        """A flow learns sooner than a residual. With both from the start, a beard's shadow would stay."""
        is_due = not self.settings.loss.lead_in or self._paced(step, FULL_RUN) > WITHOUT_FLOW
        return self.arch.model.warps and is_due

    def pairs(self, batch: Batch, task: Task) -> Pairs:
        view = Zoom(batch.augments[:, 1], mirrors=is_symmetric(self.arch))
        return Pairs(self.nets, batch, view, slots=1, mutual=not self.settings.custom.transforms)

    def edit_terms(self, fake: Fake, late: float | Tensor) -> Terms:
        # `neighbours` and `contrast` get an edit started, and would then exaggerate it. The discriminator
        # would stop every early edit, but later only it can tell a face from a caricature.
        loss, falling, rising = self.settings.loss, 2 - late, 0.2 + 0.8 * late
        return {
            "adversarial": (1 + 2 * late, adversarial_loss(self.logits(fake), fake.pairs.edits)),
            "neighbours": (loss.neighbours * falling, losses.neighbours(fake)),
            "contrast": (loss.contrast * falling, losses.contrast(fake)),
            "traces": (loss.traces * rising, losses.traces(fake)),
            "probe": (loss.probe * late, losses.probe(fake)),
            "others_kept": (loss.others_kept, losses.others_kept(fake)),
            "content": (loss.content * rising, losses.content(fake)),
            "structure": (loss.structure * rising, losses.structure(fake)),
            "style": (loss.style * late**2, losses.style(fake)),  # any sooner, it would dye the hair
        }

    def inpainting_terms(self, fake: Fake) -> Terms:
        return {
            "repair_realism": (1, real_loss(self.logits(fake), fake.pairs.edits, 0)),
            "repair_pixels": (10, losses.inpainted_pixels(fake)),
            "repair_features": (20, losses.inpainted_features(fake)),
        }


class PhotoOnMasks(Attributes):
    title = "photo on masks"
    defaults: ClassVar[Defaults] = Attributes.defaults | {
        "train.steps": 6000,
        "loss.neighbours": 20,
        "loss.contrast": 3,
        "loss.others_kept": 8,
        "loss.content": 5,
        "loss.structure": 10,
        "loss.style": 5,
    }

    @classmethod
    def applies(cls, settings: Settings) -> bool:
        """Also where there is no editor, and so only the backbone to build."""
        return has_regions(settings) and not PhotoOnAttributes.applies(settings)

    @classmethod
    def sampling(cls, arch: Architecture) -> Sampling:
        if not arch.has_editor:
            return Sampling()
        return Sampling(mutual=True, matched=True, unchanged=0.15, double_edits=True)

    def task(self, step: int) -> Task:
        return "edit" if step % 2 else "inpainting"

    def pairs(self, batch: Batch, task: Task) -> Pairs:
        """A shift would move an inpainting's features away from the source's."""
        view = Shift(batch.augments[:, 1], LARGEST_SHIFT if task == "edit" else 0)
        return Pairs(self.nets, batch, view, slots=2, mutual=not self.settings.custom.transforms)

    def edit_terms(self, fake: Fake, late: float | Tensor) -> Terms:
        loss, rising = self.settings.loss, 0.2 + 0.8 * late
        return {
            "adversarial": (1, adversarial_loss(self.logits(fake), fake.pairs.edits)),
            "neighbours": (loss.neighbours, losses.neighbours(fake)),
            "contrast": (loss.contrast * (6 - 5 * late), losses.contrast(fake)),
            "others_kept": (loss.others_kept, losses.others_kept(fake)),
            "content": (loss.content * rising, losses.content(fake)),
            "structure": (loss.structure * rising, losses.structure(fake)),
            "style": (loss.style * rising, losses.style(fake)),
            "outline": (60, losses.outline(fake)),
        }

    def inpainting_terms(self, fake: Fake) -> Terms:
        """A mask's distance counts all of the frame, where a photo's counts only the hole."""
        return {
            "repair_realism": (0.6, real_loss(self.logits(fake), fake.pairs.edits, 0)),
            "repair_pixels": (10, 10 * mask_distance(fake.output.image, fake.pairs.source.image)),
            "repair_features": (20, losses.inpainted_features(fake)),
        }
