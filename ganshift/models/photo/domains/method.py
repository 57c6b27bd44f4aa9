"""The defaults and the step of `photo` on domains."""

import math
from collections.abc import Callable
from functools import partial
from typing import ClassVar

import torch
from torch import nn

from ganshift.config import Settings
from ganshift.labels.groups import Groups
from ganshift.misc.errors import UserError
from ganshift.misc.sizes import Size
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
from ganshift.models.photo.backbone import STRIDES
from ganshift.models.photo.discriminator import (
    Edits,
    Logits,
    ProjectedDiscriminator,
    adversarial_loss,
    fake_loss,
    real_loss,
)
from ganshift.models.photo.domains import losses
from ganshift.models.photo.domains.losses import Fake
from ganshift.models.photo.domains.networks import (
    DomainGenerator,
    DomainMapping,
    DomainStyleEncoder,
    Probes,
    drop_appearances,
    finds_foreground,
    fit_styles,
)
from ganshift.models.photo.domains.palettes import separability
from ganshift.models.photo.features import range_term
from ganshift.models.photo.method import D, G, Photo, has_regions
from ganshift.settings.resolve import Defaults, Plan

FAR_BELOW = 0.4  # the likeness of domains such as day and night, where the source's brightness must go
ALL_OVER_FROM = 0.42  # of separability: horses have 0.14 to 0.24, flowers 0.35, and paintings 0.49 to 0.64
SURVEYED = 64  # images
PLENTY, MOST_SCARCITY = 400, 4  # images of a domain; how far `neighbours` is raised where there are fewer
FINEST_SIZE = 1536  # time grows with its square
PATCH_SIZE, LARGEST_SIZE = 128, 256  # at a larger scale, a patch would show too little of its subject
WARM_UP = 200  # steps; at full weight from the start, the generator can settle on copying


class PhotoOnDomains(Photo):
    title = "photo on domains"
    defaults: ClassVar[Defaults] = Photo.defaults | {
        "model.subjects": True,
        "model.palettes": False,
        "model.finest_size": None,
        "train.patch_size": None,
        "loss.neighbours": 14,
        "loss.content": 3,
        "loss.structure": 2,
        "loss.style": 4,
        "loss.cycle": 12,
        "loss.partner": 0,
        "loss.small_subject": 0.3,
    }
    weightless = ("palettes",)

    @classmethod
    def applies(cls, settings: Settings) -> bool:
        return not has_regions(settings)

    @classmethod
    def choose_size(cls, plan: Plan, usual_size: Callable[[], int]) -> None:
        """A patch costs what a small image does, and teaches the detail of a large one."""
        if not _is_size_open(plan):
            return
        if plan.is_open("data.image_size"):  # a resume need not look at the files
            size = min(LARGEST_SIZE, max(PATCH_SIZE, usual_size() // STRIDES[-1] * STRIDES[-1]))
            plan.suggest("the images' own size", {"data.image_size": size})
        if min(plan.settings.data.image_size) > PATCH_SIZE:
            on_patches = {"train.patch_size": PATCH_SIZE, "train.steps": 3000, "model.base_width": 32}
            plan.suggest("the image size", on_patches)

    @classmethod
    def adapt(cls, plan: Plan) -> None:
        """Without masks, `data.load_size` or `data.crop`, it works at the images' size, from 128 to 256 px.

        Over 128 px, it then takes 3,000 steps on patches at 128 px, with a `model.base_width` of 32. Pairs,
        and domains that are far apart in colour, change the whole frame and have other weights. Domains that
        differ all over get `model.palettes` unless you set `loss.style`, and at their own size
        `model.finest_size`. With under 400 images of a target, those also get a higher `loss.neighbours` and
        `loss.content`.
        """
        super().adapt(plan)
        patch_size, size = plan.settings.train.patch_size, plan.settings.data.image_size
        if patch_size and (plan.settings.needs_masks or patch_size > min(size)):
            raise UserError(
                "train.patch_size cannot exceed --image_size, and does not go with masks. "
                "Pass --set train.patch_size=null."
            )
        paired = plan.settings.data.paired
        if paired or plan.data.likeness < FAR_BELOW:
            plan.suggest("pairs" if paired else "domains far apart in colour", {"model.subjects": False})
        if not plan.settings.model.subjects:  # a heavier style loss would tint the backgrounds
            plan.suggest("the whole frame", {"loss.content": 4, "loss.style": 1.5, "loss.cycle": 20})
        if paired:  # the partner says what must stay, and there are no styles
            idle = dict.fromkeys(("loss.content", "loss.structure", "loss.style", "loss.cycle"), 0)
            plan.suggest("pairs", idle | {"loss.partner": 30})
        elif plan.is_open("model.palettes") and not plan.asked.has("loss.style") and _differ_all_over(plan):
            plan.suggest("domains that differ all over", {"model.palettes": True})
        if plan.settings.model.palettes:
            finest = FINEST_SIZE if _is_size_open(plan) and not plan.data.formats else None
            idle = dict.fromkeys(("loss.style", "loss.structure", "loss.cycle"), 0)
            plan.suggest("model.palettes", idle | {"model.finest_size": finest})
            if plan.settings.model.subjects:  # as a foreground has them
                plan.suggest("model.palettes", {"loss.neighbours": 21, "loss.content": 1.5})
            # The discriminator learns few images by heart, and would ask for their foliage everywhere.
            fewest = plan.data.smallest_target(plan.settings.data.direction)
            if (scarcity := min(MOST_SCARCITY, math.sqrt(PLENTY / fewest))) > 1:
                loss, factor = plan.settings.loss, round(scarcity, 1)
                weights = {
                    "loss.neighbours": factor * loss.neighbours,
                    "loss.content": factor**0.5 * loss.content,
                }
                plan.suggest("few images", weights)

    @classmethod
    def _editor(cls, arch: Architecture) -> tuple[Generator, nn.Module, nn.Module]:
        if len(arch.groups.members) > 1 or arch.model.edits_masks:
            raise UserError(
                "To edit masks or several groups, the recipe photo needs model.regions, which a model of "
                "domains lacks. Leave that setting open, and start from no such model."
            )
        generator = DomainGenerator(arch)
        return generator, DomainMapping(arch), DomainStyleEncoder(arch, generator.backbone)

    @classmethod
    def discriminators(cls, arch: Architecture, networks: Networks) -> None:
        if arch.has_editor:
            networks.discriminator = ProjectedDiscriminator(arch, networks.generator.backbone.forward)

    @classmethod
    def initialise(cls, networks: Networks, seed: int) -> None:
        if networks.arch.has_editor:
            networks.generator.grain.make_waves()

    @classmethod
    def describe(cls, arch: Architecture) -> str:
        what = "each domain's foreground" if finds_foreground(arch) else "the whole frame"
        return super().describe(arch) + (f", to change {what}" if arch.has_editor else "")

    @classmethod
    def after(cls, start: Architecture, settings: Settings, groups: Groups) -> Defaults:
        is_alike = settings.model.palettes and start.image_size == settings.data.image_size
        return {} if is_alike else {"model.finest_size": None}

    @classmethod
    def sampling(cls, arch: Architecture) -> Sampling:
        return Sampling(mutual=arch.has_editor and not arch.direction)

    def fit_statistics(self, data: Examples, start: Start | None) -> None:
        if not self.arch.has_editor or (start and self.arch.takes_masks):
            super().fit_statistics(data, start)
        else:
            self.nets.generator.backbone.standardise(
                data.first_images(self.nets.discriminator.examples_per_value)
            )

    def refit_statistics(self, data: Examples, start: Start | None) -> None:
        if not self.arch.has_editor:
            return
        has_means = start and "mapping.means" in start.tensors
        means = (
            dict(zip(start.arch.groups.names, start.tensors["mapping.means"], strict=True))
            if start and has_means
            else {}
        )
        if start and start.arch.model.palettes != self.arch.model.palettes:
            self.nets.style_encoder.projection.zero_()
        examples = data.first_images(self.nets.discriminator.examples_per_value)
        probes = self._kept_probes(start) if start and not start.renamed else {}
        patch_size = self.settings.train.patch_size
        fit_styles(
            self.nets, examples, means, probes, (patch_size, patch_size) if patch_size else self._afar()
        )
        if self.settings.data.paired:
            drop_appearances(self.nets)

    def _kept_probes(self, start: Start) -> Probes:
        """Where domains are only added. Fitted against the new ones, the old ones' styles would move.

        Letters do not count as names, since `trainA` may now hold anything.
        """
        names, groups = start.arch.groups.names, self.arch.groups
        has_probes = "style_encoder.localiser.weight" in start.tensors
        if groups.is_lettered or not (has_probes and names and set(names) < set(groups.names)):
            return {}
        weights, biases = (start.tensors[f"style_encoder.localiser.{each}"] for each in ("weight", "bias"))
        return {name: (weights[domain], biases[domain]) for domain, name in enumerate(names)}

    def optimisation(self) -> dict[str, Optimisation]:
        return {D: Optimisation(lr_multiplier=0.5)}

    def step(self, step: Step) -> dict[str, Losses]:
        """Two updates on one fake."""
        fake = SharedFake(step.batch, partial(self.generate, from_afar=self.kind_of_step(step.number)))
        return {
            "d": step.update([D], lambda part: self.discriminator_terms(fake.peek(part))),
            "g": step.update([G], lambda part: self.generator_terms(step, fake.take(part))),
        }

    def kind_of_step(self, number: int) -> bool:
        """Whether it looks from afar, as every other one does."""
        return number % 2 == 0 and self._afar() is not None

    def _afar(self) -> Size | None:
        """Half of the size of a step's images, if that is still whole cells."""
        patch_size, cell = self.settings.train.patch_size, STRIDES[-1]
        rows, columns = (side // cell for side in ((patch_size,) * 2 if patch_size else self.arch.image_size))
        return None if rows % 2 or columns % 2 else (rows * cell // 2, columns * cell // 2)

    def generate(self, batch: Batch, *, from_afar: bool = False) -> Fake:
        mutual = not (self.arch.direction or self.settings.custom.transforms)
        small = self.settings.loss.small_subject
        return Fake(self.nets, batch, mutual=mutual, small_foreground=small, from_afar=from_afar)

    def discriminator_terms(self, fake: Fake) -> Terms:
        real, of_reals, smoothing = fake.real, fake.edits, self.settings.loss.smoothing
        if self.arch.direction:  # no source shows the target
            own, target = fake.edits
            real = real.joined(fake.seen_reference)
            of_reals = Edits(torch.cat([own, target]), torch.cat([target, own]))
        levels = self.nets.discriminator.all_heads(*real.joined(fake.seen))
        halves = (each.split([len(real.image), len(fake.image)]) for each in levels)
        reals, fakes = map(Logits, zip(*halves, strict=True))
        return {
            "real": (1, real_loss(reals, of_reals, smoothing)),
            "fake": (1, fake_loss(fakes, fake.edits, reals, of_reals, smoothing)),
        }

    def generator_terms(self, step: Step, fake: Fake) -> Terms:
        nets, loss, warmed_up = self.nets, self.settings.loss, step.scheduled(_warm_up)
        # Banks of close-ups hold plain patches, and at full weight they would draw the whole frame flat.
        may_go_flat = self.settings.train.patch_size and not finds_foreground(self.arch)
        terms: Terms = {
            "adversarial": (
                1,
                adversarial_loss(Logits(nets.discriminator.all_heads(*fake.seen)), fake.edits),
            ),
            "neighbours": (
                loss.neighbours * (warmed_up if may_go_flat else 1),
                losses.neighbours(nets, fake),
            ),
            "content": (loss.content * warmed_up, losses.content(fake)),
            "range": range_term(fake.unclipped),
        }
        if loss.structure:
            terms["structure"] = loss.structure, losses.structure(fake)
        if not (self.arch.model.palettes or fake.from_afar):
            terms["style"] = loss.style, losses.style(nets, fake)
        if loss.cycle and not fake.from_afar:
            terms["cycle"] = loss.cycle, losses.cycle(nets, fake, step.scheduled(_turn))
        if loss.partner and self.settings.data.paired:
            terms["partner"] = loss.partner, losses.partner(fake)
        return step.with_custom_losses(terms, fake.batch, fake.image, fake.source.image, fake.style)


def _is_size_open(plan: Plan) -> bool:
    """Patches would take the place of the crops that a user asks for, or rules out."""
    is_given = plan.asked.has("data.image_size") or plan.asked.has("data.crop")
    return not (is_given or plan.settings.data.load_size or plan.settings.needs_masks)


def _differ_all_over(plan: Plan) -> bool:
    settings = plan.settings
    if not plan.backbone or settings.needs_masks or min(settings.data.image_size) < STRIDES[-1]:
        return False
    examples = plan.data.some_images(SURVEYED, settings.data.image_size)
    return separability(examples, settings.model.backbone_layout, plan.backbone) > ALL_OVER_FROM


def _warm_up(step: int) -> float:
    return min(1, step / WARM_UP)


def _turn(step: int) -> float:
    """Of the cycle's crop. Every other step may look from afar, and must not use up a place."""
    return step // 2
