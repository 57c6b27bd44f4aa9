"""Which updates make up a training step, and in what order."""

from collections.abc import Callable
from functools import partial

from ganshift.config import TrainSettings
from ganshift.learning.batch import Batch
from ganshift.learning.fakes import (
    SharedTranslation,
    Translation,
    latent_style,
    mixed_style,
    reference_style,
)
from ganshift.learning.losses import Objectives
from ganshift.learning.mask_losses import critic_loss, painter_loss, segmenter_loss
from ganshift.learning.updater import Losses, Outcome

G, M, E, D = "generator", "mapping", "style_encoder", "discriminator"

Recipe = Callable[[Objectives, Batch, int], dict[str, Losses]]


def fast(objectives: Objectives, batch: Batch, step: int) -> dict[str, Losses]:
    """Two updates on one fake, with both kinds of style in the batch and R1 now and then."""
    update, period = objectives.updater.update, objectives.weights.r1_every
    r1_times = period if (step - 1) % period == 0 else 0
    styler = partial(mixed_style, passed_back=objectives.weights.through_references)
    fake = SharedTranslation(batch, lambda part: Translation(objectives.networks, part, styler))
    return {
        "d": update([D], batch, lambda part: objectives.discriminator(part, fake.peek(part).image, r1_times)),
        "g": update([G, M, E], batch, lambda part: objectives.generator(part, fake.take(part), step)),
    }


def stargan2(objectives: Objectives, batch: Batch, step: int) -> dict[str, Losses]:
    """The published step. Its first three updates see the same generator, and share its work."""
    networks, update = objectives.networks, objectives.updater.update
    latent = SharedTranslation(batch, lambda part: Translation(networks, part, latent_style))

    def d_latent(part: Batch) -> Outcome:
        return objectives.discriminator(part, latent.peek(part).image, r1_times=1)

    def d_reference(part: Batch) -> Outcome:
        return objectives.discriminator(part, latent.peek(part).restyled(reference_style, 0), r1_times=1)

    def g_latent(part: Batch) -> Outcome:
        return objectives.generator(part, latent.take(part), step)

    def g_reference(part: Batch) -> Outcome:
        fake = Translation(networks, part, reference_style)
        return objectives.generator(part, fake, step, train_encoder=False)

    return {
        "d_latent": update([D], batch, d_latent),
        "d_reference": update([D], batch, d_reference),
        "g_latent": update([G, M, E], batch, g_latent),
        "g_reference": update([G], batch, g_reference),
    }


RECIPES: dict[str, Recipe] = {"fast": fast, "stargan2": stargan2}


def take_step(objectives: Objectives, train: TrainSettings, batch: Batch, step: int) -> dict[str, Losses]:
    """The updates of each part that learns. The parts share the batch and nothing else."""
    networks, update, weights = objectives.networks, objectives.updater.update, objectives.weights
    losses = RECIPES[train.recipe](objectives, batch, step) if "editor" in train.parts else {}
    if "painter" in train.parts:
        losses["paint_critic"] = update(["paint_critic"], batch, lambda part: critic_loss(networks, part))
        losses["painter"] = update(["painter"], batch, lambda part: painter_loss(networks, part, weights))
    if "segmenter" in train.parts:
        losses["segmenter"] = update(["segmenter"], batch, lambda part: segmenter_loss(networks, part))
    return losses
