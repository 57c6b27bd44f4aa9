"""Styles applied to sources, as the command line, the page and the API all do it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from torch import Tensor

from ganshift.config_types import Scale
from ganshift.inference.draft import Draft
from ganshift.inference.rescaling import working_size
from ganshift.inference.sources import Source
from ganshift.inference.translator import Result, Translator
from ganshift.labels.direction import Direction
from ganshift.labels.groups import Target
from ganshift.media.images import MOST_PIXELS
from ganshift.misc.errors import UserError
from ganshift.misc.sizes import Size
from ganshift.models.classifier import Classifier

MOST_AT_ONCE, MOST_WAITING = 32, 128
WORKING_PIXELS_AT_ONCE, WHOLE_PIXELS_AT_ONCE = 2**19, 2**24
GPU_FACTOR = 4  # on the working pixels: 32 frames of 256 px

Tag = TypeVar("Tag")
Reviser = Callable[[Draft], Draft]


def unchanged(draft: Draft) -> Draft:
    return draft


@dataclass(frozen=True)
class Applier:
    translator: Translator
    classifier: Classifier | None
    strength: float = 1
    label: Target | None = None
    """What the sources show, as far as the user has said."""
    work_size: Scale | None = None
    """Without it, the scale of training."""
    detail: bool = True
    half: int | None = None
    """Which of two images side by side is the input, if files hold such pairs."""
    any_direction: bool = False
    """The model learnt every direction, and the one that it has is only a command's choice."""

    def __post_init__(self) -> None:
        if self.work_size and self.translator.main.fixed_scale:
            raise UserError(
                "This model learnt where things are in aligned images, so it works only at the scale of its "
                "training. Drop --native or --work_size; the result still has the input's size and detail."
            )
        self.require_learnt({})

    @property
    def only_direction(self) -> Direction | None:
        return None if self.any_direction else self.translator.arch.direction

    def require_learnt(self, target: Target) -> None:
        """Refuses a target, or a label of the sources, that lies outside a one-way model's direction."""
        if not (learnt := self.only_direction):
            return
        if learnt != ((self.label or {}).get(0, learnt.source), target.get(0, learnt.target)):
            start, aim = (self.translator.groups.names[each] for each in learnt)
            raise UserError(
                f"This model learnt only {start}:{aim}, so it takes {start} and gives {aim}. "
                "For another direction, train a model with that --direction, or with none."
            )

    @property
    def usual_target(self) -> Target:
        """That of the direction, unless the sources are said to show something else than its start."""
        direction = self.translator.arch.direction
        return {0: direction.target} if direction and self.label in (None, {0: direction.source}) else {}

    def apply(
        self, sources: Sequence[Source], vectors: Sequence[Tensor], revise: Reviser = unchanged
    ) -> Iterator[tuple[int, int, Result]]:
        """One of `batches`, in each style. Gives the source's index, the style's, and the result."""
        pictures, masks = [each.picture for each in sources], [each.mask for each in sources]
        drafts = self.translator.drafts(pictures, vectors, masks, self.working_size(sources[0]))
        for index, style, draft in drafts:
            yield (
                index,
                style,
                self.translator.finish(revise(draft), pictures[index], self.strength, self.detail),
            )

    def input_half(self, values: np.ndarray) -> np.ndarray:
        return values if self.half is None else np.array_split(values, 2, axis=1)[self.half]

    def working_size(self, source: Source) -> Size:
        arch = self.translator.arch
        return working_size(source.picture.size[::-1], arch.image_size, self.work_size or arch.load_size)

    def as_in_training(self, source: Source) -> Source:
        """A model that learnt from crops reads a reference from one too: the middle."""
        arch, (width, height) = self.translator.arch, source.picture.size
        if not arch.load_size:
            return source
        factor = height / working_size((height, width), arch.image_size, arch.load_size)[0]
        rows, columns = (max(1, round(side * factor)) for side in arch.image_size)
        left, top = max(0, width - columns) // 2, max(0, height - rows) // 2
        return source.cut_to((left, top, min(width, left + columns), min(height, top + rows)))

    def excess(self, source: Source) -> str | None:
        """Why the source is too large, if it is."""
        height, width = self.working_size(source)
        if height * width > MOST_PIXELS:
            return f"the networks would see more than {MOST_PIXELS:,} pixels of it; give a lower --work_size"
        return None

    def batches(self, tagged: Iterable[tuple[Tag, Source]]) -> Iterator[list[tuple[Tag, Source]]]:
        """Of one working size each, and small enough for flat memory. Those of one size stay in order."""
        waiting: dict[Size, list[tuple[Tag, Source]]] = {}
        held, on_gpu = 0, self.translator.hardware.device.type == "cuda"
        most_pixels = WORKING_PIXELS_AT_ONCE * (GPU_FACTOR if on_gpu else 1)
        for tag, source in tagged:
            size = self.working_size(source)
            batch = waiting.setdefault(size, [])
            batch.append((tag, source))
            held += max(source.pixel_count, WHOLE_PIXELS_AT_ONCE // MOST_WAITING)
            full = len(batch) == MOST_AT_ONCE or (len(batch) + 1) * size[0] * size[1] > most_pixels
            if full or held > WHOLE_PIXELS_AT_ONCE:
                yield from waiting.values()
                waiting, held = {}, 0
        yield from waiting.values()

    def classified(self, source: Source, but: int | None = None) -> Target:
        """`but` is a value of the first group that is ruled out."""
        assert self.classifier
        seen = self.as_in_training(source)
        probabilities = self.classifier.read(self.translator.editors_view(seen.picture, seen.mask))[1].clone()
        if but is not None:
            probabilities[:, but] = -1
        return dict(enumerate(self.classifier.labels(probabilities)[0].tolist()))
