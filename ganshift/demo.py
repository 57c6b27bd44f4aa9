"""`--mode demo`: translate the user's own files, or serve a page that does."""

from dataclasses import replace
from pathlib import Path

from ganshift.config import DemoSettings, Settings
from ganshift.config_types import NATIVE
from ganshift.inference.applier import Applier
from ganshift.inference.inputs import Inputs, read_references
from ganshift.inference.job import Job, Tally
from ganshift.inference.lone_output import LoneOutput, names_a_file
from ganshift.inference.mask_translator import photo_translator
from ganshift.inference.outputs import GLIDE_FOLDER, Outputs, prepare_folder, target_folders
from ganshift.inference.style_sheets import MOST_ROWS, StyleSheet
from ganshift.inference.styles import StyleFactory, asked_numbers
from ganshift.inference.translator import Style
from ganshift.inference.web.server import serve
from ganshift.media.images import write_image
from ganshift.misc.console import log, quoted, short_path
from ganshift.misc.errors import UserError, listing
from ganshift.misc.own_files import SHEET
from ganshift.runtime.mode import Mode
from ganshift.storage.model_file import Model
from ganshift.storage.pretrained import find_model
from ganshift.storage.results import results_folder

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
    *("output.dir", "output.overwrite"),
)


class Demo(Mode):
    def run(self) -> int:
        demo, model = self.settings.demo, self.group.from_leader(lambda: find_model(self.settings))
        _check_flags(self.settings, model)
        translator = photo_translator(model.networks, self.hardware)
        if self.settings.hardware.precision == "auto":
            translator.try_half_precision()
        label = translator.groups.parse(demo.label) if demo.label else None
        if demo.native and demo.work_size not in (None, NATIVE):
            raise UserError("--native and --work_size both say at what size the networks work. Drop one.")
        work_size = NATIVE if demo.native else demo.work_size
        applier = Applier(
            translator,
            model.classifier,
            demo.strength,
            label,
            work_size,
            demo.detail,
            any_direction=model.data.direction is None,
        )
        applier = replace(applier, half=self._input_half(model, applier))
        if demo.web:
            self.group.from_leader(lambda: serve(model, applier, self.settings))
        elif (place := self.settings.output.dir) and names_a_file(place):
            self.group.from_leader(lambda: self._translate_one(model, applier, place))
        else:
            self._translate_files(model, applier)
        return 0

    def _input_half(self, model: Model, applier: Applier) -> int | None:
        """A lock or a data set's YAML file says `paired` too, but of the training data."""
        if self.settings.sources.get("data.paired") != "--paired" or not self.settings.data.paired:
            return None
        groups, direction, target = model.arch.groups, model.arch.direction, self.settings.demo.target
        said = (
            applier.label
            or (direction and {0: direction.source})
            or (target and {0: 1 - groups.parse(target)[0]})
        )
        if groups.sizes != [2] or not said:
            raise UserError(
                "Here --paired takes one half of each file. It needs two domains, and --direction."
            )
        return said[0]

    def _options(self, applier: Applier) -> dict[str, object]:
        """That decide a result."""
        half = {} if applier.half is None else {"half": applier.half}
        arch = applier.translator.arch
        ranges = {"source": arch.direction.source} if arch.direction and len(set(arch.formats)) > 2 else {}
        return self.settings.demo.model_dump(include=DECIDING) | half | ranges

    def _translate_one(self, model: Model, applier: Applier, path: Path) -> None:
        demo, translator = self.settings.demo, applier.translator
        styles, inputs = self._styles(model, applier, [path]), Inputs(demo, model, [path])
        output = LoneOutput(path, translator.groups, styles, self._origin(model), self._options(applier))
        output.claim(list(inputs.files.values()), demo, self.settings.output)
        job = Job(applier, styles, inputs, output, StyleSheet(translator, styles), replaces_any=True)
        if not self.settings.output.overwrite:
            _refuse_to_replace(job.in_the_way(list(inputs.files)))
        tally = job.run(list(inputs.files), sheet_rows=0)
        if tally.skipped:
            raise UserError(f"Cannot translate {tally.skipped[0]}.")
        log.info(f"Wrote {short_path(path)}." if tally.written else f"{short_path(path)} is there already.")

    def _origin(self, model: Model) -> dict[str, object]:
        return {"model": model.identity, "seed": self.settings.train.seed}

    def _translate_files(self, model: Model, applier: Applier) -> None:
        demo, output, groups = self.settings.demo, self.settings.output, applier.translator.groups
        folder = results_folder(output, model, "demo")
        names = [*target_folders(groups, []).values(), SHEET, *([GLIDE_FOLDER] if demo.glide else [])]
        styles = self._styles(model, applier, [folder / name for name in names])
        origin = self._origin(model)
        outputs = Outputs(folder, groups, styles, (origin, self._options(applier)))
        names = list(dict.fromkeys([*names, *outputs.subfolders]))  # a reference may name several groups
        written = [GLIDE_FOLDER, *outputs.subfolders] if demo.glide else outputs.subfolders
        inputs = self.group.from_leader(lambda: Inputs(demo, model, [folder / name for name in names]))
        replaces_any = self.group.from_leader(
            lambda: prepare_folder(folder, names, written, origin, output.overwrite)
        )

        sheet, stems = StyleSheet(applier.translator, styles), list(inputs.files)
        share = stems[self.group.rank :: self.group.size]
        job = Job(applier, styles, inputs, outputs, sheet, replaces_any)
        if not output.overwrite:
            _refuse_to_replace([path for paths in self.group.gather(job.in_the_way(share)) for path in paths])
        tally = job.run(share, MOST_ROWS if self.group.is_leader else 0)
        _report(self.group.gather(tally), len(stems), folder)
        self.group.from_leader(lambda: write_image(folder / SHEET, sheet.draw()))

    def _styles(self, model: Model, applier: Applier, outputs: list[Path]) -> list[Style]:
        demo = self.settings.demo
        styles = StyleFactory(applier, self.settings.train.seed).styles(
            demo.target,
            read_references(demo.reference, model, demo.crop_face, outputs) if demo.reference else None,
            {
                name: read_references(path, model, demo.crop_face, outputs)
                for name, path in demo.group_references.items()
            },
            asked_numbers(self.settings),
        )
        _advise_on_targets(applier, demo)
        if model.data.paired and (demo.samples or demo.reference) and not _styles_vary(applier):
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
    unused, where = (NOT_ON_THE_PAGE, "with") if settings.demo.web else (["demo.port"], "without")
    for key in filter(typed.__contains__, unused):
        log.warning(f"{typed[key]} has no effect {where} --web.")


def _refuse_to_replace(outputs: list[Path]) -> None:
    if outputs:
        raise UserError(
            f"This would replace the result of another input: {listing(list(map(short_path, outputs)))}. "
            "Choose another --out, or pass --overwrite."
        )


def _styles_vary(applier: Applier) -> bool:
    first, second = (applier.translator.random_style({0: 0}, 0, number).vector for number in (1, 2))
    return not first.equal(second)


def _advise_on_targets(applier: Applier, demo: DemoSettings) -> None:
    groups, direction = applier.translator.groups, applier.translator.arch.direction
    if len(groups.members) == 1 and not (direction or demo.target or demo.reference or applier.label):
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
