"""`--mode demo`: translate the user's own files."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePath

from ganshift.applying.sources import Source, read_lone_mask, read_photo
from ganshift.applying.styles import Stylist
from ganshift.config import Settings
from ganshift.misc.console import log, shown
from ganshift.misc.distributed import ProcessGroup
from ganshift.misc.errors import UserError
from ganshift.misc.files import safe_name
from ganshift.misc.hardware import Hardware
from ganshift.misc.images import write_image
from ganshift.misc.inputs import Files, find_files, read_each
from ganshift.misc.labels import Groups
from ganshift.misc.masks import MaskFiles, pair_masks
from ganshift.misc.naming import distinct
from ganshift.misc.results import claim_results, results_folder
from ganshift.models.mask_translator import photo_translator
from ganshift.models.model_file import Model, find_model
from ganshift.models.translator import Style
from ganshift.showcase import StyleSheet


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
        translator = photo_translator(model.networks, self.hardware)
        folder = results_folder(output, model.path, "demo")
        usual = [folder / name for name in (*_subfolders(translator.groups, []).values(), "sheet.png")]
        styles = Stylist(translator, model.classifier, demo, seed, usual).styles()
        patterns = _output_names(translator.groups, styles)
        outputs = list(dict.fromkeys([*usual, *(folder / subfolder for subfolder, _ in patterns)]))
        inputs, read = self._inputs(model, outputs)
        origin = {"model": model.identity, "seed": seed}
        claim_results(folder, "demo", origin, [each.name for each in outputs], output.overwrite)

        sheet, done = StyleSheet(translator, styles), 0
        for stem, source in read_each(inputs, "Translating", read):
            for (subfolder, ending), (result, whole) in zip(
                patterns, source.translated(translator, styles), strict=True
            ):
                write_image(folder / subfolder / f"{stem}{ending}.png", whole)
                sheet.add(stem, stem, source.picture, result)
                done += 1
        write_image(folder / "sheet.png", sheet.draw())
        log.info(f"Wrote {done} image(s) to {shown(folder)}. Overview: {shown(folder / 'sheet.png')}")

    def _inputs(self, model: Model, outputs: list[Path]) -> tuple[Files, Callable[[Path], Source]]:
        """The files, and how to read one."""
        demo, shape = self.settings.demo, model.networks.shape
        if demo.mask and not (shape.through_masks or shape.model.guided):
            raise UserError("This model edits photos directly, and has no use for --sem_demo. Drop the flag.")
        if demo.input is None and demo.mask and shape.through_masks:
            return find_files(demo.mask, "--sem_demo", outputs), lambda path: read_lone_mask(
                path, shape.classes
            )
        if demo.input is None:
            raise UserError("Name the image or folder to translate with --rgb_demo.")
        inputs = find_files(demo.input, "--rgb_demo", outputs)
        if demo.mask is None:
            if shape.needs_given_masks:
                raise UserError("This model has no segmenter. Give the inputs' masks with --sem_demo.")
            return inputs, lambda path: read_photo(path, shape.classes, demo.crop_face)
        find_files(demo.mask, "--sem_demo", outputs)
        if demo.mask.is_file():
            masks = {path: MaskFiles([(demo.mask, None)]) for path in inputs.values()}
        else:
            names = [path.as_posix() for path in inputs.values()]
            endings = model.data.image_ending, model.data.mask_ending
            masks = dict(
                zip(inputs.values(), pair_masks(demo.mask, names, shape.classes, *endings), strict=True)
            )
        return inputs, lambda path: read_photo(path, shape.classes, demo.crop_face, masks[path])


def _subfolders(groups: Groups, styles: list[Style]) -> dict[str, str]:
    names = list(dict.fromkeys([*groups.names, *(groups.name(style.target) for style in styles)]))
    return dict(zip(names, distinct([safe_name(name) for name in names]), strict=True))


def _output_names(groups: Groups, styles: list[Style]) -> list[tuple[str, str]]:
    """Each style's subfolder, and what follows the input's name."""
    subfolders = _subfolders(groups, styles)
    places = [subfolders[groups.name(style.target)] for style in styles]
    counts = Counter(places)
    names = distinct([f"{place}/{style.name}" for place, style in zip(places, styles, strict=True)])
    return [
        (place, f"__{PurePath(name).name}" if counts[place] > 1 else "")
        for place, name in zip(places, names, strict=True)
    ]
