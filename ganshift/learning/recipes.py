"""Which updates make up a training step, and in what order. `terms.py` says what each minimises."""

from collections.abc import Callable, Sequence
from functools import partial

from ganshift.config import Settings
from ganshift.learning.attribute_fakes import AttributeFake
from ganshift.learning.attribute_terms import learns_warp, started
from ganshift.learning.batch import Batch
from ganshift.learning.fakes import Fake, SharedFake, latent_style, mixed_style, reference_style
from ganshift.learning.objective import Objective
from ganshift.learning.painting import Painting
from ganshift.learning.passes import (
    AttributeDiscriminatorPass,
    AttributeGeneratorPass,
    Context,
    DiscriminatorPass,
    GeneratorPass,
    PaintCriticPass,
    PainterPass,
    Pass,
    PhotoDiscriminatorPass,
    PhotoGeneratorPass,
    PhotoPaintCriticPass,
    PhotoPainterPass,
    RepairPass,
    SegmenterPass,
)
from ganshift.learning.photo_fakes import PhotoFake
from ganshift.learning.repairs import Repair, RoundTrip
from ganshift.learning.terms import editor_terms
from ganshift.learning.updater import Losses

G, M, E, D = "generator", "mapping", "style_encoder", "discriminator"
Update = Callable[[Sequence[str], Callable[[Batch], Pass]], Losses]
"""Moves the named networks one step, given how to make a pass on a part of the batch."""


def photo(c: Context, batch: Batch, update: Update) -> dict[str, Losses]:
    """Two updates on one fake, whose style is a reference's."""
    if c.networks.arch.model.regions:
        return _photo_on_attributes(c, batch, update)
    layout = c.updater.hardware.memory_format
    fake = SharedFake(batch, lambda part: PhotoFake(c.networks, part, c.settings, layout))
    return {
        "d": update([D], lambda part: PhotoDiscriminatorPass(c, part, fake.peek(part))),
        "g": update([G], lambda part: PhotoGeneratorPass(c, part, fake.take(part))),
    }


def _photo_on_attributes(c: Context, batch: Batch, update: Update) -> dict[str, Losses]:
    kind = _kind_of_fake(c.settings, c.step)
    of_generator = AttributeGeneratorPass if kind is AttributeFake else RepairPass
    layout, reuses = c.updater.hardware.memory_format, not c.settings.custom.transforms
    warps = learns_warp(c.settings, c.step)
    fake = SharedFake(batch, lambda part: kind(c.networks, part, layout, reuses=reuses, warps=warps))
    return {
        "d": update([D], lambda part: AttributeDiscriminatorPass(c, part, fake.peek(part))),
        "g": update([G], lambda part: of_generator(c, part, fake.take(part))),
    }


def _kind_of_fake(settings: Settings, step: int) -> type[AttributeFake]:
    """Every second or third step is a repair. Round trips wait until there are edits to undo."""
    repairs, edits_since = divmod(step, 3 if settings.model.probes else 2)
    if edits_since:
        return AttributeFake
    return RoundTrip if settings.model.locates and repairs % 2 == 0 and started(settings, step) else Repair


def _paint(c: Context, batch: Batch, update: Update) -> dict[str, Losses]:
    if not c.networks.arch.is_photo:
        return {
            "paint_critic": update(["paint_critic"], partial(PaintCriticPass, c)),
            "painter": update(["painter"], partial(PainterPass, c)),
        }
    fake = SharedFake(batch, lambda part: Painting(c.networks, part, c.updater.hardware.memory_format))
    return {
        "paint_critic": update(["paint_critic"], lambda part: PhotoPaintCriticPass(c, part, fake.peek(part))),
        "painter": update(["painter"], lambda part: PhotoPainterPass(c, part, fake.take(part))),
    }


def fast(c: Context, batch: Batch, update: Update) -> dict[str, Losses]:
    """Two updates on one fake, with both kinds of style in the batch."""
    style_source = partial(mixed_style, passed_back=c.settings.loss.through_references)
    fake = SharedFake(batch, lambda part: Fake(c.networks, part, style_source))
    return {
        "d": update([D], lambda part: DiscriminatorPass(c, part, fake.peek(part).image)),
        "g": update([G, M, E], lambda part: GeneratorPass(c, part, fake.take(part))),
    }


def stargan2(c: Context, batch: Batch, update: Update) -> dict[str, Losses]:
    """The published step. Its first three updates see the same generator, and share its work."""
    latent = SharedFake(batch, lambda part: Fake(c.networks, part, latent_style))

    def d_reference(part: Batch) -> Pass:
        return DiscriminatorPass(c, part, latent.peek(part).restyled(reference_style, 0))

    def g_reference(part: Batch) -> Pass:
        return GeneratorPass(c, part, Fake(c.networks, part, reference_style), train_encoder=False)

    return {
        "d_latent": update([D], lambda part: DiscriminatorPass(c, part, latent.peek(part).image)),
        "d_reference": update([D], d_reference),
        "g_latent": update([G, M, E], lambda part: GeneratorPass(c, part, latent.take(part))),
        "g_reference": update([G], g_reference),
    }


RECIPES = {"photo": photo, "fast": fast, "stargan2": stargan2}


def kind_of_step(settings: Settings, step: int) -> tuple[object, ...]:
    """Steps of one kind launch the same kernels."""
    photo, regions = settings.train.recipe == "photo", settings.model.regions
    due = (term.is_due(settings, step) for term in editor_terms(photo=photo, regions=regions))
    return (regions and _kind_of_fake(settings, step), learns_warp(settings, step), *due)


def take_step(c: Context, batch: Batch, objective: Objective) -> dict[str, Losses]:
    """The updates of each part that learns. The parts share the batch and nothing else."""

    def update(names: Sequence[str], forward: Callable[[Batch], Pass]) -> Losses:
        return c.updater.update(names, batch, lambda part: objective(forward(part)))

    train = c.settings.train
    losses = RECIPES[train.recipe](c, batch, update) if "editor" in train.parts else {}
    if "painter" in train.parts:
        losses |= _paint(c, batch, update)
    if "segmenter" in train.parts:
        losses["segmenter"] = update(["segmenter"], partial(SegmenterPass, c))
    return losses
