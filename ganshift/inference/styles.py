"""From the targets and references that the user names to styles."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import torch
from PIL import Image

from ganshift.config import FROM_A_LOCK, Settings
from ganshift.inference.applier import Applier
from ganshift.inference.deep import fitting_domains
from ganshift.inference.sources import Source
from ganshift.inference.translator import Style
from ganshift.labels.groups import Target
from ganshift.media.images import fit
from ganshift.media.levels import to_scale
from ganshift.media.rasters import by_band
from ganshift.misc.console import log
from ganshift.misc.errors import UserError, listing

MOST_COMBINATIONS = 1000
LETTERED_FOLDER = re.compile("(?:train|val|test)_?([a-z])", re.IGNORECASE)


class Reference(NamedTuple):
    name: str
    source: Source
    folders: Sequence[str] = ()
    """The nearest first. One may name what it shows."""


@dataclass(frozen=True)
class StyleFactory:
    applier: Applier
    seed: int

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
        groups = self.applier.translator.groups
        chosen = self.applier.usual_target if target is None else groups.parse(target)
        self.applier.require_learnt(chosen)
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
        translator = self.applier.translator
        if numbers is None:
            return [translator.typical_style(target)]
        return [translator.random_style(target, self.seed, number) for number in numbers]

    def _each_target(self) -> list[Target]:
        """But for what the inputs are said to show already."""
        targets, label = self.applier.translator.groups.each_target(), self.applier.label or {}
        return [each for each in targets if not each.items() <= label.items()] or [{}]

    def _of_other_domains(self, styles: list[Style]) -> list[Style]:
        """Than the inputs', unless the references show nothing else."""
        label = self.applier.label if len(self.applier.translator.groups.members) == 1 else None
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
        seen, translator = self.applier.as_in_training(reference.source), self.applier.translator
        if seen.raster is None:
            return translator.reference_style(target, seen.picture, reference.name, seen.mask)
        arch = translator.arch
        if arch.format_of(target) not in (arch.formats[each] for each in fitting_domains(arch, seen.raster)):
            raise UserError(
                f"The reference '{reference.name}' must have {arch.format_of(target)}, as its target has."
            )
        values = to_scale(seen.raster, arch.format_of(target), arch.channels)
        pixels = torch.from_numpy(by_band(lambda band: fit(band, arch.image_size), values))
        return translator.style_of(target, pixels[None], reference.name)

    def _named_by(self, folders: Sequence[str], groups: list[int]) -> Target:
        known = self.applier.translator.groups
        for folder in folders:
            lettered = known.is_lettered and LETTERED_FOLDER.fullmatch(folder)
            with suppress(UserError):
                if target := _among(known.parse(lettered[1] if lettered else folder), groups):
                    return target
        return {}

    def _seen(self, reference: Reference, groups: list[int]) -> Target:
        translator, classifier = self.applier.translator, self.applier.classifier
        if not groups:
            return {}
        if classifier is None:
            raise UserError(
                f"This model has no classifier to tell what the reference '{reference.name}' shows. "
                "Say it with --target, or put the reference in a folder named one of: "
                f"{listing(translator.groups.names)}."
            )
        inputs = self.applier.label[0] if self.applier.label and len(translator.groups.members) == 1 else None
        target = _among(self.applier.classified(reference.source, but=inputs), groups)
        log.info(f"The reference '{reference.name}' looks like '{translator.groups.name(target)}'.")
        return target


def asked_numbers(settings: Settings) -> range | None:
    """Of the random styles that a command asks for. A lock's seed is for training, and asks for none."""
    if settings.demo.samples:
        return range(1, settings.demo.samples + 1)
    return range(1, 2) if settings.chose("train.seed") else None


def combined(styles: Sequence[Style]) -> Style:
    """Of different groups."""
    target = {group: value for style in styles for group, value in style.target.items()}
    vector = torch.stack([style.vector for style in styles]).sum(0)
    references = [style.reference for style in styles if style.reference]
    return Style(target, vector, "+".join(style.name for style in styles), _side_by_side(references))


def _among(target: Target, groups: list[int]) -> Target:
    return {group: value for group, value in target.items() if group in groups}


def _side_by_side(pictures: list[Image.Image]) -> Image.Image | None:
    if not pictures:
        return None
    width, height = pictures[0].size
    whole = Image.new("RGB", (width * len(pictures), height))
    for place, picture in enumerate(pictures):
        whole.paste(picture, (place * width, 0))
    return whole
