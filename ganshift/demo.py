"""`--mode demo`: translate the user's own files, or serve a page that does."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from ganshift.config import DemoSettings, Settings
from ganshift.config_types import NATIVE
from ganshift.inference.job import Inputs, Job, Tally, read_references
from ganshift.inference.mask_translator import photo_translator
from ganshift.inference.outputs import (
    GLIDE_FOLDER,
    LoneOutput,
    Outputs,
    names_a_file,
    prepare_folder,
    target_folders,
)
from ganshift.inference.pipeline import Pipeline
from ganshift.inference.sources import Reader
from ganshift.inference.style_sheets import MOST_ROWS, StyleSheet
from ganshift.inference.styles import StyleFactory, asked_numbers
from ganshift.inference.translator import Style, Translator
from ganshift.inference.web.service import Service
from ganshift.media.images import pictures_of, write_image
from ganshift.misc.console import log, quoted, short_path
from ganshift.misc.errors import UserError, import_extra, listing
from ganshift.misc.run_paths import SHEET
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.mode import Mode
from ganshift.storage.model_file import Model
from ganshift.storage.pretrained import find_model
from ganshift.storage.results import results_folder
from ganshift.training.run_split import dataset_of

EXAMPLES = 6
DECIDING = {"strength", "work_size", "native", "detail", "crop_face", "label"}
WORK_SIZE = "A result has its input's size, and --work_size sets the size at which the networks see it."
FIXED_BY_TRAINING = {
    "data.image_size": WORK_SIZE,
    "data.load_size": WORK_SIZE,
    "data.channels": "Drop it.",
    "data.value_range": "Drop it.",
}
NOT_ON_THE_PAGE = (
    *("demo.input", "demo.reference", "demo.group_references", "demo.mask", "demo.glide", "data.paired"),
    *("demo.region", "demo.keep", "output.dir", "output.overwrite"),
)


class Demo(Mode):
    def run(self) -> int:
        demo, model = self.settings.demo, self.group.from_rank_zero(lambda: find_model(self.settings))
        _check_flags(self.settings, model)
        translator = photo_translator(model.networks, self.hardware)
        if self.settings.hardware.precision == "auto":
            translator.try_half_precision()
        label = translator.groups.parse(demo.label) if demo.label else None
        if demo.native and demo.work_size not in (None, NATIVE):
            raise UserError("--native and --work_size both say at what size the networks work. Drop one.")
        pipeline = Pipeline(translator, demo.strength, NATIVE if demo.native else demo.work_size, demo.detail)
        seed, any_direction = self.settings.train.seed, model.data.direction is None
        factory = StyleFactory(translator, model.classifier, seed, label, any_direction)
        command = FileCommand(model, pipeline, factory, self.settings)
        if demo.web:
            self.group.from_rank_zero(lambda: _serve(model, Service(pipeline, factory, self.settings)))
        elif (place := self.settings.output.dir) and names_a_file(place):
            self.group.from_rank_zero(lambda: command.write_one_file(place))
        else:
            command.write_folder(self.group)
        return 0


@dataclass(frozen=True)
class FileCommand:
    model: Model
    pipeline: Pipeline
    factory: StyleFactory
    settings: Settings

    def write_one_file(self, path: Path) -> None:
        demo, groups = self.settings.demo, self.model.arch.groups
        styles, inputs = self._styles([path]), Inputs(demo, self.model, [path])
        output = LoneOutput(path, groups, styles, self._origin(), self._options())
        output.claim(list(inputs.files.values()), demo, self.settings.output)
        job = self._job(styles, inputs, output, replaces_any=True)
        if not self.settings.output.overwrite:
            _refuse_to_replace(job.in_the_way(list(inputs.files)))
        tally = job.run(list(inputs.files), sheet_rows=0)
        if tally.skipped:
            raise UserError(f"Cannot translate {tally.skipped[0]}.")
        log.info(f"Wrote {short_path(path)}." if tally.written else f"{short_path(path)} is there already.")

    def write_folder(self, workers: ProcessGroup) -> None:
        demo, output, groups = self.settings.demo, self.settings.output, self.model.arch.groups
        folder = results_folder(output, self.model, "demo")
        names = [*target_folders(groups, []).values(), SHEET, *([GLIDE_FOLDER] if demo.glide else [])]
        styles = self._styles([folder / name for name in names])
        outputs = Outputs(folder, groups, styles, (self._origin(), self._options()))
        names = list(dict.fromkeys([*names, *outputs.subfolders]))  # a reference may name several groups
        written = [GLIDE_FOLDER, *outputs.subfolders] if demo.glide else outputs.subfolders
        inputs = workers.from_rank_zero(lambda: Inputs(demo, self.model, [folder / name for name in names]))
        job = self._job(styles, inputs, outputs, replaces_any=output.overwrite)
        workers.from_rank_zero(
            lambda: prepare_folder(folder, names, written, self._origin(), output.overwrite)
        )

        stems = list(inputs.files)[workers.rank :: workers.size]
        if not output.overwrite:
            _refuse_to_replace([path for paths in workers.gather(job.in_the_way(stems)) for path in paths])
        tally = job.run(stems, MOST_ROWS if workers.is_rank_zero else 0)
        _report(workers.gather(tally), len(inputs.files), folder)
        workers.from_rank_zero(lambda: write_image(folder / SHEET, job.sheet.draw()))

    def _job(self, styles: list[Style], inputs: Inputs, outputs: Outputs, *, replaces_any: bool) -> Job:
        targets, crop_face = [style.target for style in styles], self.settings.demo.crop_face
        reader = Reader(self.model.arch, crop_face, self.factory.label, targets, self._input_half())
        sheet = StyleSheet(self.pipeline.translator, styles)
        return Job(self.pipeline, reader, styles, inputs, outputs, sheet, replaces_any)

    def _styles(self, outputs: list[Path]) -> list[Style]:
        demo, reader = self.settings.demo, Reader(self.model.arch, self.settings.demo.crop_face)
        styles = self.factory.styles(
            demo.target,
            read_references(demo.reference, reader, outputs) if demo.reference else None,
            {name: read_references(path, reader, outputs) for name, path in demo.group_references.items()},
            asked_numbers(self.settings),
        )
        _advise_on_targets(self.factory, demo)
        asks_for_styles = demo.samples or demo.reference
        if self.model.data.paired and asks_for_styles and not _styles_vary(self.pipeline.translator):
            log.warning(
                "A model of pairs has one answer for each input, whatever the style or the reference."
            )
        if demo.samples and all(style.reference for style in styles) and not demo.group_references:
            log.warning("--samples has no effect with --ref_demo, which gives the styles.")
        if demo.glide and len(styles) < 2:
            raise UserError(
                "--glide needs two or more styles. Raise --samples, or give a folder of references."
            )
        return styles

    def _input_half(self) -> int | None:
        """A lock or a data set's YAML file says `paired` too, but of the training data."""
        if self.settings.sources.get("data.paired") != "--paired" or not self.settings.data.paired:
            return None
        arch, target = self.model.arch, self.settings.demo.target
        said = (
            self.factory.label
            or (arch.direction and {0: arch.direction.source})
            or (target and {0: 1 - arch.groups.parse(target)[0]})
        )
        if arch.groups.sizes != [2] or not said:
            raise UserError(
                "Here --paired takes one half of each file. It needs two domains, and --direction."
            )
        return said[0]

    def _origin(self) -> dict[str, object]:
        return {"model": self.model.identity, "seed": self.settings.train.seed}

    def _options(self) -> dict[str, object]:
        """Those that decide a result, and so go into its signature."""
        arch, half = self.model.arch, self._input_half()
        ranges = {"source": arch.direction.source} if arch.direction and len(set(arch.formats)) > 2 else {}
        halves = {} if half is None else {"half": half}
        inverse = {"keep": True} if self.settings.demo.keep else {}  # the mask itself counts as input
        return self.settings.demo.model_dump(include=DECIDING) | halves | ranges | inverse


def _serve(model: Model, service: Service) -> None:
    import_extra("flask", "web")
    from ganshift.inference.web.server import serve

    serve(service, _examples(model, service))


def _examples(model: Model, service: Service) -> list[Image.Image]:
    """Held-out pictures that do not show the page's first target yet, if the data is at hand."""
    if model.arch.formats:  # they would lose their values as ordinary pictures
        return []
    try:
        held_out = dataset_of(model, service.settings, quietly=True)[1].held_out
    except UserError as error:
        log.info(f"The page offers no examples. {error}")
        return []
    target, direction, rows = service.first_target, model.arch.direction, np.arange(len(held_out))
    if direction:
        rows = held_out.having({0: direction.source})
    elif target:
        rows = np.setdiff1d(rows, held_out.having(target))
    return pictures_of(held_out.pixels(rows[:: len(rows) // EXAMPLES or 1][:EXAMPLES]))


def _check_flags(settings: Settings, model: Model) -> None:
    """Only what was typed counts: a lock or a data set's YAML file describes the training."""
    typed = {
        key: key if source == "--set" else source
        for key, source in settings.sources.items()
        if source.startswith("--")
    }
    for key, advice in FIXED_BY_TRAINING.items():
        if key in typed and settings.get(key) != getattr(model.data, key.removeprefix("data.")):
            raise UserError(f"{typed[key]} is for training, and a model keeps what it learnt with. {advice}")
    if settings.demo.crop_face and model.arch.formats:
        raise UserError(
            "--crop_face finds faces in 8-bit photos, and this model takes other images. Drop it."
        )
    unused, where = (NOT_ON_THE_PAGE, "with") if settings.demo.web else (["demo.port"], "without")
    for key in filter(typed.__contains__, unused):
        log.warning(f"{typed[key]} has no effect {where} --web.")


def _refuse_to_replace(outputs: list[Path]) -> None:
    if outputs:
        raise UserError(
            f"This would replace the result of another input: {listing(list(map(short_path, outputs)))}. "
            "Choose another --out, or pass --overwrite."
        )


def _styles_vary(translator: Translator) -> bool:
    first, second = (translator.random_style({0: 0}, 0, number).vector for number in (1, 2))
    return not first.equal(second)


def _advise_on_targets(factory: StyleFactory, demo: DemoSettings) -> None:
    groups, direction = factory.translator.groups, factory.translator.arch.direction
    if len(groups.members) == 1 and not (direction or demo.target or demo.reference or factory.label):
        first, second = groups.names[:2]
        log.info(
            f"Translating into every domain. To choose, add {quoted(['--target', second])} or "
            f"{quoted(['--direction', f'{first}:{second}'])}."
        )


def _report(tallies: list[Tally], inputs: int, folder: Path) -> None:
    skipped = [each for tally in tallies for each in tally.skipped]
    for each in skipped[: inputs - 1]:
        log.warning(f"Skipped {each}.")
    if len(skipped) == inputs:
        raise UserError(f"Cannot translate {skipped[-1]}. No usable input is left. Check the files.")
    written, done = sum(tally.written for tally in tallies), sum(tally.already_done for tally in tallies)
    earlier = f"; {done} were there already" if done else ""
    if replaced := sum(tally.replaced for tally in tallies):
        earlier += f"; {replaced} replaced earlier results"
    place = short_path(folder)
    log.info(f"Wrote {written} file(s) to {place}{earlier}. Overview: {short_path(folder / SHEET)}")
