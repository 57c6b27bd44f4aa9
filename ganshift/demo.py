"""`--mode demo`: translate the user's own files."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PurePath

from PIL import Image

from ganshift.config import Settings
from ganshift.misc.console import log, shown
from ganshift.misc.distributed import ProcessGroup
from ganshift.misc.errors import UserError, listing
from ganshift.misc.files import safe_name
from ganshift.misc.hardware import Hardware
from ganshift.misc.images import fit, pixels_of, write_image
from ganshift.misc.inputs import Files, find_files, read_each
from ganshift.misc.labels import Groups, Target
from ganshift.misc.naming import distinct
from ganshift.misc.results import claim_results, results_folder
from ganshift.misc.sheets import Row, cell_size, thumbnail
from ganshift.models.model_file import Model, find_model
from ganshift.models.translator import Style, Translator
from ganshift.showcase import MOST_COLUMNS, MOST_ROWS, style_sheet


@dataclass
class Demo:
    settings: Settings
    hardware: Hardware
    group: ProcessGroup

    def run(self) -> int:
        self.group.from_leader(self._translate_files)
        return 0

    def _translate_files(self) -> None:
        demo, output, seed = self.settings.demo, self.settings.output, self.settings.train.seed
        model = find_model(self.settings)
        if demo.input is None:
            raise UserError("Name the image or folder to translate with --rgb_demo.")
        translator = Translator(model.networks, self.hardware)
        folder = results_folder(output, model.path, "demo")
        names = [*_subfolders(translator.groups).values(), "sheet.png"]
        outputs = [folder / name for name in names]
        inputs = find_files(demo.input, "--rgb_demo", outputs)
        references = find_files(demo.reference, "--ref_demo", outputs) if demo.reference else {}
        styles = self._styles(model, translator, references)
        patterns = _output_names(translator.groups, styles)
        claim_results(folder, "demo", {"model": model.identity, "seed": seed}, names, output.overwrite)

        cell, rows, done = cell_size(translator.shape.image_size), list[Row](), 0
        for stem, picture in read_each(inputs, "Translating"):
            row = [thumbnail(picture, cell)]
            for (subfolder, ending), result in zip(
                patterns, translator.translate(picture, styles), strict=True
            ):
                write_image(folder / subfolder / f"{stem}{ending}.png", result)
                if len(rows) < MOST_ROWS and len(row) <= MOST_COLUMNS:
                    row.append(thumbnail(result, cell))
            rows, done = [*rows, (stem, row)][:MOST_ROWS], done + 1
        write_image(folder / "sheet.png", style_sheet(translator, styles[:MOST_COLUMNS], rows))
        log.info(
            f"Wrote {done * len(styles)} image(s) to {shown(folder)}. Overview: {shown(folder / 'sheet.png')}"
        )

    def _styles(self, model: Model, translator: Translator, references: Files) -> list[Style]:
        demo, groups = self.settings.demo, translator.groups
        chosen = None if demo.target is None else groups.parse(demo.target)
        if not references:
            return [
                translator.random_style(target, self.settings.train.seed, number)
                for target in ([chosen] if chosen else groups.each_target())
                for number in range(1, demo.samples + 1)
            ]
        return [
            translator.reference_style(
                chosen or _label(references[stem], stem, picture, model, translator),
                picture,
                PurePath(stem).name,
            )
            for stem, picture in read_each(references, "Reading references")
        ]


def _label(reference: Path, stem: str, picture: Image.Image, model: Model, translator: Translator) -> Target:
    """From the nearest folder that names a value, up to the one that the user gave; else by sight."""
    shape = model.networks.shape
    for folder in reference.parents[: len(PurePath(stem).parts)]:
        if target := shape.groups.find(folder.name):
            return target
    if model.classifier is None:
        raise UserError(
            f"This model has no classifier to tell what the reference {reference} shows. Say it with "
            f"--target, or put the reference in a folder named one of: {listing(shape.groups.names)}."
        )
    seen = translator.as_seen(pixels_of(fit(picture, shape.image_size)))
    target = dict(enumerate(model.classifier.labels(model.classifier.read(seen)[1])[0].tolist()))
    log.info(f"The reference {shown(reference)} looks like '{shape.groups.name(target)}'.")
    return target


def _subfolders(groups: Groups) -> dict[str, str]:
    return dict(zip(groups.names, distinct([safe_name(name) for name in groups.names]), strict=True))


def _output_names(groups: Groups, styles: list[Style]) -> list[tuple[str, str]]:
    """Each style's subfolder, and what follows the input's name."""
    subfolders = _subfolders(groups)
    places = [subfolders[groups.name(style.target)] for style in styles]
    counts = Counter(places)
    names = distinct([f"{place}/{style.name}" for place, style in zip(places, styles, strict=True)])
    return [
        (place, f"__{PurePath(name).name}" if counts[place] > 1 else "")
        for place, name in zip(places, names, strict=True)
    ]
