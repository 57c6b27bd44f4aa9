"""From the targets and references that the user names to styles."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from ganshift.config import Settings
from ganshift.inference.sources import Source, fitting_domains
from ganshift.inference.translator import Style, Translator
from ganshift.labels.groups import Direction, Target
from ganshift.media.pixels import Levels, Picture, check_range
from ganshift.misc.console import log
from ganshift.misc.errors import UserError, listing
from ganshift.models.classifier import Classifier

MOST_COMBINATIONS = 1000
LETTERED_FOLDER = re.compile("(?:train|val|test)_?([a-z])", re.IGNORECASE)


class Reference(NamedTuple):
    name: str
    source: Source
    folders: Sequence[str] = ()
    """The nearest first. One may name what it shows."""


@dataclass(frozen=True)
class StyleFactory:
    translator: Translator
    classifier: Classifier | None = None
    seed: int = 0
    label: Target | None = None
    """What the sources show, as far as the user has said."""
    any_direction: bool = False
    """The model learnt every direction, and the one that it has is only a command's choice."""

    def __post_init__(self) -> None:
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

    def classified(self, source: Source, but: int | None = None) -> Target:
        """`but` is a value of the first group that is ruled out."""
        assert self.classifier
        pixels = self.translator.classifier_input(*source.fitted(self.translator.arch))
        probabilities = self.classifier.read(pixels)[1].clone()
        if but is not None:
            probabilities[:, but] = -1
        return dict(enumerate(self.classifier.labels(probabilities)[0].tolist()))

    def styles(
        self,
        target: str | None,
        references: Iterable[Reference] | None,
        by_group: Mapping[str, Iterable[Reference]],
        numbers: range | None,
    ) -> list[Style]:
        """Every combination of the groups' own references, with a style for the rest of the target.

        That is the typical style, unless there are `references`, or the `numbers` of random styles.
        """
        groups = self.translator.groups
        chosen = self.usual_target if target is None else groups.parse(target)
        self.require_learnt(chosen)
        own = {groups.index(name): each for name, each in by_group.items()}
        choices = [[self._read(each, chosen, [group]) for each in given] for group, given in own.items()]
        rest = [group for group in chosen or range(len(groups.members)) if group not in own]
        rest_needs_style = not own or bool(chosen and rest)  # else it stays as it is
        if references is not None and own and not rest:
            raise UserError(
                "Each group of the target has a reference of its own, so the other one has no use."
            )
        if references is not None:
            read = [self._read(each, chosen, rest) for each in references]
            choices.append(read if chosen else self._of_other_domains(read))
        elif rest_needs_style:
            targets = [_among(chosen, rest)] if chosen else self._each_target()
            choices.append([style for each in targets for style in self._latent(each, numbers)])
        if len(choices) > 1 and (count := math.prod(map(len, choices))) > MOST_COMBINATIONS:
            raise UserError(
                f"The references make {count} combinations; the limit is {MOST_COMBINATIONS}. Give fewer."
            )
        return [combined(styles) for styles in product(*choices)]

    def _latent(self, target: Target, numbers: range | None) -> list[Style]:
        translator = self.translator
        if numbers is None:
            return [translator.typical_style(target)]
        return [translator.random_style(target, self.seed, number) for number in numbers]

    def _each_target(self) -> list[Target]:
        """Leaves out what the inputs are said to show already."""
        targets, label = self.translator.groups.each_target(), self.label or {}
        return [each for each in targets if not each.items() <= label.items()] or [{}]

    def _of_other_domains(self, styles: list[Style]) -> list[Style]:
        """Leaves out references of the inputs' own domain, unless there are no others."""
        label = self.label if len(self.translator.groups.members) == 1 else None
        others = [style for style in styles if style.target != label] or styles
        if skipped := len(styles) - len(others):
            log.info(f"Left out {skipped} reference(s) of the inputs' own domain.")
        return others

    def _read(self, reference: Reference, chosen: Target, groups: list[int]) -> Style:
        target = (
            _among(chosen, groups)
            or self._named_by(reference.folders, groups)
            or self._seen(reference, groups)
        )
        arch, source = self.translator.arch, reference.source
        if arch.formats:
            raster, wanted = source.picture.raster, arch.format_of(target)
            if wanted not in (arch.formats[each] for each in fitting_domains(arch, raster)):
                raise UserError(f"The reference '{reference.name}' must have {wanted}, as its target has.")
            check_range(Path(reference.name), [raster], wanted)
            source = replace(source, picture=Picture(raster, Levels(wanted, arch.channels)))
        image, mask = source.fitted(arch)
        return self.translator.reference_style(target, image, reference.name, mask)

    def _named_by(self, folders: Sequence[str], groups: list[int]) -> Target:
        known = self.translator.groups
        for folder in folders:
            lettered = known.is_lettered and LETTERED_FOLDER.fullmatch(folder)
            with suppress(UserError):
                if target := _among(known.parse(lettered[1] if lettered else folder), groups):
                    return target
        return {}

    def _seen(self, reference: Reference, groups: list[int]) -> Target:
        translator, classifier = self.translator, self.classifier
        if not groups:
            return {}
        if classifier is None:
            raise UserError(
                f"This model has no classifier to tell what the reference '{reference.name}' shows. "
                "Say it with --target, or put the reference in a folder named one of: "
                f"{listing(translator.groups.names)}."
            )
        inputs = self.label[0] if self.label and len(translator.groups.members) == 1 else None
        target = _among(self.classified(reference.source, but=inputs), groups)
        log.info(f"The reference '{reference.name}' looks like '{translator.groups.name(target)}'.")
        return target


def asked_numbers(settings: Settings) -> range | None:
    """Of the random styles that a command asks for. A lock's seed is for training, and asks for none."""
    if settings.demo.samples:
        return range(1, settings.demo.samples + 1)
    return range(1, 2) if settings.chose("train.seed") else None


def combined(styles: Sequence[Style]) -> Style:
    """One style from those of different groups."""
    target = {group: value for style in styles for group, value in style.target.items()}
    vector = torch.stack([style.vector for style in styles]).sum(0)
    references = [np.asarray(style.reference) for style in styles if style.reference]
    side_by_side = Image.fromarray(np.hstack(references)) if references else None
    return Style(target, vector, "+".join(style.name for style in styles), side_by_side)


def _among(target: Target, groups: list[int]) -> Target:
    return {group: value for group, value in target.items() if group in groups}
