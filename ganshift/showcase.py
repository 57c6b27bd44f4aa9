"""Sheets that show a translator at work: a row per source, and a column per style."""

from collections.abc import Iterable, Sequence

from PIL import Image

from ganshift.datasets.dataset import Images
from ganshift.misc.images import pictures_of
from ganshift.misc.labels import Target
from ganshift.misc.sheets import Row, cell_size, draw_sheet
from ganshift.models.translator import Style, Translator

MOST_ROWS, MOST_COLUMNS = 12, 12


def style_sheet(
    translator: Translator, styles: Sequence[Style], rows: Iterable[Row], corner: str = ""
) -> Image.Image:
    """Each row holds a source and then its outputs."""
    names = [style.name if style.reference else f"style {style.name}" for style in styles]
    columns = [f"→ {translator.groups.name(s.target)}\n{name}" for s, name in zip(styles, names, strict=True)]
    references = [style.reference for style in styles]
    header: list[Row] = [("reference", [None, *references])] if any(references) else []
    return draw_sheet(["source", *columns], [*header, *rows], cell_size(translator.shape.image_size), corner)


def held_out_sheet(
    translator: Translator,
    held_out: Images,
    seed: int,
    *,
    latent: int,
    reference: int,
    only: Target | None = None,
    corner: str = "",
) -> Image.Image:
    """With up to `latent` random styles and `reference` references per target, as room allows."""
    targets = translator.groups.each_target()[:MOST_COLUMNS]
    wanted = [only] if only else targets
    room = MOST_COLUMNS // len(wanted)
    styles: list[Style] = []
    rows: list[Row] = []
    for target in wanted:
        pictures = _pictures(held_out, target)
        drawn = [translator.random_style(target, seed, number + 1) for number in range(latent)]
        read = [translator.reference_style(target, each, "reference") for each in pictures[::-1][:reference]]
        styles += (drawn + read)[:room]
    for target in targets:
        for source in _pictures(held_out, target)[: min(4, MOST_ROWS // len(targets))]:
            rows.append((translator.groups.name(target), [source, *translator.translate(source, styles)]))
    return style_sheet(translator, styles, rows, corner)


def _pictures(images: Images, target: Target) -> list[Image.Image]:
    return pictures_of(images.pixels(images.having(target)[:8]))
