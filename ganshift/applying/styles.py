"""From the targets and references that the user names to styles."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path, PurePath

import torch
from PIL import Image

from ganshift.applying.sources import Source, read_lone_mask, read_photo
from ganshift.config import DemoSettings
from ganshift.misc.console import log, shown
from ganshift.misc.errors import UserError, listing
from ganshift.misc.inputs import find_files, read_each
from ganshift.misc.labels import Target
from ganshift.models.classifier import Classifier
from ganshift.models.translator import Style, Translator

MOST_COMBINATIONS = 1000


@dataclass(frozen=True)
class Stylist:
    translator: Translator
    classifier: Classifier | None
    demo: DemoSettings
    seed: int
    outputs: list[Path]
    """Places that hold no references."""

    def styles(self) -> list[Style]:
        """Every combination of the groups' own references, with a style for the rest of the target."""
        demo, groups = self.demo, self.translator.groups
        chosen = {} if demo.target is None else groups.parse(demo.target)
        own = {groups.index(name): path for name, path in demo.group_references.items()}
        choices = [self._from_references(path, chosen, [group]) for group, path in own.items()]
        rest = [group for group in chosen or range(len(groups.members)) if group not in own]
        if demo.reference and (rest or not own):
            choices.append(self._from_references(demo.reference, chosen, rest))
        elif not own or (chosen and rest):
            targets = [{group: chosen[group] for group in rest}] if chosen else self._each_target()
            numbers = range(1, demo.samples + 1)
            choices.append(
                [self.translator.random_style(each, self.seed, n) for each in targets for n in numbers]
            )
        if len(choices) > 1 and (count := math.prod(map(len, choices))) > MOST_COMBINATIONS:
            raise UserError(
                f"The references make {count} combinations; the limit is {MOST_COMBINATIONS}. Give fewer."
            )
        return [combined(styles) for styles in product(*choices)]

    def _each_target(self) -> list[Target]:
        """But for what the inputs are said to show already."""
        groups = self.translator.groups
        shown_already = groups.parse(self.demo.label) if self.demo.label else {}
        return [each for each in groups.each_target() if not each.items() <= shown_already.items()] or [{}]

    def _from_references(self, path: Path, chosen: Target, groups: list[int]) -> list[Style]:
        files, styles = find_files(path, "--ref_demo", self.outputs), []
        for stem, reference in read_each(files, "Reading references", self._read):
            folders = files[stem].parents[: len(PurePath(stem).parts)]
            named = _among(chosen, groups) or self._named_by(folders, groups)
            target = named or self._by_sight(files[stem], reference, groups)
            styles.append(
                self.translator.reference_style(
                    target, reference.picture, PurePath(stem).name, reference.mask
                )
            )
        return styles

    def _read(self, path: Path) -> Source:
        shape = self.translator.shape
        if shape.needs_given_masks:
            return read_lone_mask(path, shape.classes)
        return read_photo(path, shape.classes, self.demo.crop_face)

    def _named_by(self, folders: Sequence[Path], groups: list[int]) -> Target:
        """The nearest folder that names a value."""
        for folder in folders:
            with suppress(UserError):
                if target := _among(self.translator.groups.parse(folder.name), groups):
                    return target
        return {}

    def _by_sight(self, path: Path, reference: Source, groups: list[int]) -> Target:
        if not groups:
            return {}
        if self.classifier is None:
            names = listing(self.translator.groups.names)
            raise UserError(
                f"This model has no classifier to tell what the reference {path} shows. Say it with "
                f"--target, or put the reference in a folder named one of: {names}."
            )
        chances = self.classifier.read(self.translator.editors_view(reference.picture, reference.mask))[1]
        target = _among(dict(enumerate(self.classifier.labels(chances)[0].tolist())), groups)
        log.info(f"The reference {shown(path)} looks like '{self.translator.groups.name(target)}'.")
        return target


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
