"""Styles applied to sources, as the command line, the page and the API all do it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from ganshift.inference.sources import Source
from ganshift.inference.translator import Result, Style, Translator
from ganshift.labels.groups import Target
from ganshift.misc.errors import UserError, listing
from ganshift.misc.sizes import Size
from ganshift.models.classifier import Classifier

MOST_AT_ONCE, MOST_WAITING = 32, 128
WORKING_PIXELS_AT_ONCE, WHOLE_PIXELS_AT_ONCE = 2**19, 2**24
NATIVE_NUMBERS = 2**27  # pixels times channels in the first layer; about 3 GB at the peak

Tag = TypeVar("Tag")


@dataclass(frozen=True)
class Applier:
    translator: Translator
    classifier: Classifier | None
    strength: float = 1
    label: Target | None = None
    """What the sources show, as far as the user has said."""
    native: bool = False

    @property
    def usual_target(self) -> Target:
        """That of the direction, unless the sources are said to show something else than its start."""
        direction = self.translator.arch.direction
        return {0: direction.target} if direction and self.label in (None, {0: direction.source}) else {}

    @property
    def can_weaken(self) -> bool:
        arch = self.translator.arch
        return bool(arch.is_photo or arch.direction or self.classifier or self.label)

    def apply(
        self, sources: Sequence[Source], vectors: Sequence[Tensor]
    ) -> Iterator[tuple[int, int, Result]]:
        """One of `batches`, with `vectors` for each. Gives the source's index, the style's, the result."""
        pictures, masks = [each.picture for each in sources], [each.mask for each in sources]
        return self.translator.render_batch(
            pictures, torch.stack(list(vectors), 1).unbind(), masks, self.native
        )

    def vectors(self, source: Source, styles: Sequence[Style]) -> Tensor:
        """Each is `strength` of the way from the source's own style to its target."""
        if self.strength == 1:
            return torch.stack([style.vector for style in styles])
        if self.translator.arch.is_photo:  # its styles begin with their strength
            vectors = torch.stack([style.vector for style in styles])
            return torch.cat([self.strength * vectors[:, :1], vectors[:, 1:]], 1)
        label = self.label_of(source, {group for style in styles for group in style.target})

        def own(style: Style) -> Tensor:
            shown = {group: label[group] for group in style.target}
            return self.translator.reference_style(shown, source.picture, "", source.mask).vector

        return torch.stack([own(style).lerp(style.vector, self.strength) for style in styles])

    def label_of(self, source: Source, groups: set[int]) -> Target:
        direction = self.translator.arch.direction
        label = self.label or ({0: direction.source} if direction else {})
        if groups <= label.keys():
            return label
        if self.classifier is None:
            raise UserError(
                "--strength starts from the input's own style, and this model has no classifier to tell "
                f"what it shows. Say it with --rgb_label: {listing(self.translator.groups.names)}."
            )
        return classified(source, self.translator, self.classifier) | label

    def excess(self, source: Source) -> str | None:
        """Why the source is too large, if it is."""
        arch = self.translator.arch
        classes = len(arch.classes) if arch.takes_masks else 0
        most = NATIVE_NUMBERS // max(arch.model.base_width * (2 if arch.is_photo else 1), 2 * classes)
        if self.native and source.picture.width * source.picture.height > most:
            return f"--native takes up to {most:,} pixels with this model; shrink it or drop the flag"
        return None

    def batches(self, tagged: Iterable[tuple[Tag, Source]]) -> Iterator[list[tuple[Tag, Source]]]:
        """Of one working size each, and small enough for flat memory. Those of one size stay in order."""
        waiting: dict[Size, list[tuple[Tag, Source]]] = {}
        held = 0
        for tag, source in tagged:
            size = self.translator.working_size(source.picture, self.native)
            batch = waiting.setdefault(size, [])
            batch.append((tag, source))
            held += max(source.pixel_count, WHOLE_PIXELS_AT_ONCE // MOST_WAITING)
            full = len(batch) == MOST_AT_ONCE or (len(batch) + 1) * size[0] * size[1] > WORKING_PIXELS_AT_ONCE
            if full or held > WHOLE_PIXELS_AT_ONCE:
                yield from waiting.values()
                waiting, held = {}, 0
        yield from waiting.values()


def classified(
    source: Source, translator: Translator, classifier: Classifier, but: int | None = None
) -> Target:
    """`but` is a value of the first group that is ruled out."""
    probabilities = classifier.read(translator.editors_view(source.picture, source.mask))[1].clone()
    if but is not None:
        probabilities[:, but] = -1
    return dict(enumerate(classifier.labels(probabilities)[0].tolist()))
