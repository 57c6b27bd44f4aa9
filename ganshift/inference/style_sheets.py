"""Sheets that show a translator at work: a row per source, and a column per style."""

from collections.abc import Iterable, Mapping, Sequence

import torch
from PIL import Image
from torch import Tensor

from ganshift.datasets.dataset import Images
from ganshift.inference.pipeline import Pipeline
from ganshift.inference.translator import TYPICAL, Style, Translator
from ganshift.labels.groups import Target
from ganshift.media.images import pictures_of
from ganshift.media.sheets import Row, cell_size, draw_sheet, thumbnail
from ganshift.misc.errors import UserError

MOST_ROWS, MOST_COLUMNS = 12, 12


class StyleSheet:
    """Shows the first sources in an even sample of the styles, and keeps only thumbnails."""

    def __init__(self, translator: Translator, styles: Sequence[Style]) -> None:
        self._groups, self._cell = translator.groups, cell_size(translator.arch.image_size)
        self._classes, self._shows_edited_masks = translator.arch.classes, translator.shows_edited_masks
        self._chosen = range(0, len(styles), -(-len(styles) // most_styles(translator)))
        self._styles = [styles[index] for index in self._chosen]
        self._rows: dict[object, tuple[str, list[Image.Image]]] = {}
        self._added: dict[object, int] = {}
        self._shows_masks = self._shows_partners = False

    def add(
        self, key: object, label: str, source: Image.Image, result: Image.Image, masks: Tensor | None
    ) -> None:
        """The result of the next style for the source that `key` stands for, with its translation's masks."""
        shown = [] if masks is None else [self._classes.picture(each) for each in masks[0].cpu().numpy()]
        if key not in self._rows and len(self._rows) < MOST_ROWS:
            self._rows[key], self._added[key] = (label, self._small([source, *shown[:1]])), 0
            self._shows_masks = bool(shown)
        if key not in self._rows:
            return
        self._added[key] += 1
        if self._added[key] - 1 in self._chosen:
            edited = shown[1:] if self._shows_edited_masks else []
            self._rows[key][1].extend(self._small([*edited, result]))

    def add_partner(self, key: object, picture: Image.Image) -> None:
        """The true answer, after the last style."""
        self._rows[key][1].extend(self._small([picture]))
        self._shows_partners = True

    def draw(self, corner: str = "") -> Image.Image:
        columns = ["source", "mask"] if self._shows_masks else ["source"]
        references: list[Image.Image | None] = [None] * len(columns)
        for style in self._styles:
            target = f"→ {self._groups.name(style.target)}"
            if self._shows_edited_masks:
                columns.append(f"{target}\nedited mask")
                references.append(None)
            is_named = style.reference or style.name == TYPICAL
            columns.append(f"{target}\n{style.name if is_named else f'style {style.name}'}")
            references.append(style.reference)
        columns += ["true partner"] if self._shows_partners else []
        header = [("reference", references)] if any(references) else []
        return draw_sheet(columns, [*header, *self._rows.values()], self._cell, corner)

    def _small(self, pictures: Iterable[Image.Image]) -> list[Image.Image]:
        return [thumbnail(picture, self._cell) for picture in pictures]


def most_styles(translator: Translator) -> int:
    return MOST_COLUMNS // 2 if translator.shows_edited_masks else MOST_COLUMNS


@torch.no_grad()
def held_out_sheet(
    translator: Translator,
    held_out: Images,
    seed: int,
    *,
    latent: int,
    reference: int,
    only: Target | None = None,
    corner: str = "",
    paired: bool = False,
) -> Image.Image:
    """With up to `latent` random styles and `reference` references per target, as room allows.

    Pairs get one style, and the partner.
    """
    latent, reference = (1, 0) if paired else (latent, reference)
    targets, wanted = _sources_and_targets(translator, only)
    room = most_styles(translator) // len(wanted)
    styles: list[Style] = []
    for target in wanted:
        examples = _examples(translator, held_out, target)[::-1][:reference]
        read = [
            translator.reference_style(target, translator.encode(pixels), "reference", masks)
            for pixels, masks in examples
        ]
        drawn = [translator.random_style(target, seed, number + 1) for number in range(latent)]
        styles += (drawn[: max(1, room - len(read))] + read)[:room]
    sheet, vectors = StyleSheet(translator, styles), [style.vector[None] for style in styles]
    count, shown = min(4, MOST_ROWS // len(targets)), set[bytes]()
    for target in targets:  # with several groups, one image has many of their values
        sources = enumerate(_examples(translator, held_out, target))
        fresh = [(at, *each) for at, each in sources if each[0].numpy().tobytes() not in shown]
        for at, pixels, masks in fresh[:count]:
            shown.add(pixels.numpy().tobytes())
            key, (source,) = object(), pictures_of(pixels)
            for each in translator.translate(translator.encode(pixels), vectors, masks):
                (result,) = pictures_of(translator.decode(each.finished()))
                sheet.add(key, translator.groups.name(target), source, result, each.masks)
            if paired:
                partner = held_out.having({0: 1 - target[0]})[at : at + 1]
                sheet.add_partner(key, pictures_of(held_out.pixels(partner))[0])
    return sheet.draw(corner)


@torch.no_grad()
def comparison_sheet(
    translators: Mapping[str, Translator], held_out: Images, only: Target | None
) -> Image.Image:
    """A row for each source and target, and a column for each model, in its typical style."""
    one_way = (each for each in translators.values() if each.arch.direction)
    first = next(one_way, next(iter(translators.values())))
    values, targets = _sources_and_targets(first, only)
    if len({each.arch.direction for each in translators.values()} - {None}) > 1:
        raise UserError("These models learnt different directions, so they do not compare.")
    edits = [(own, aim) for aim in targets for own in values if own != aim and own.keys() <= aim.keys()]
    rows: list[Row] = []
    for own, aim in edits[:MOST_ROWS] or [({}, {})]:
        for pixels, masks in _examples(first, held_out, own)[: max(1, MOST_ROWS // max(1, len(edits)))]:
            results = (
                each.decode(Pipeline(each)(each.encode(pixels), each.typical_style(aim).vector[None], masks))
                for each in translators.values()
            )
            rows.append(
                (f"→ {first.groups.name(aim)}", [pictures_of(each)[0] for each in (pixels, *results)])
            )
    _, height, width, _ = held_out.cache.pixels.shape
    return draw_sheet(["source", *translators], rows, cell_size((height, width)))


def _sources_and_targets(translator: Translator, only: Target | None) -> tuple[list[Target], list[Target]]:
    sources = targets = translator.groups.each_target()[: most_styles(translator)] or [{}]
    if direction := translator.arch.direction:
        sources, targets = [{0: direction.source}], [{0: direction.target}]
        if only and [only] != targets:
            start, aim = (translator.groups.names[each] for each in direction)
            raise UserError(f"The direction is {start}:{aim}, so the only target is {aim}. Drop --target.")
    return sources, [only] if only else targets


def _examples(translator: Translator, images: Images, target: Target) -> list[tuple[Tensor, Tensor | None]]:
    """Batches of one photo, each with its true mask if the model cannot find one itself."""
    indices = images.having(target)[: 8 * (len(translator.groups.members) or 1), None]
    needs_masks = images.mask_cache and "segmenter" not in translator.arch.model.parts
    return [(images.pixels(each), images.masks(each) if needs_masks else None) for each in indices]
