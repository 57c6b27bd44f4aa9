"""`--mode export`: a copy to share with its card, and the editor as ONNX files with a note on their use."""

from importlib.util import find_spec
from pathlib import Path

from ganshift.datasets.dataset import Dataset
from ganshift.inference.mask_translator import photo_translator
from ganshift.inference.model_card import CARD, model_card
from ganshift.inference.onnx_export import KEEP, NAMES, Exporter
from ganshift.inference.style_sheets import held_out_sheet
from ganshift.media.images import write_image
from ganshift.misc.console import log, short_path
from ganshift.misc.errors import UserError
from ganshift.misc.files import write_text
from ganshift.misc.own_files import SHEET
from ganshift.misc.run_paths import RunPaths
from ganshift.models.networks import Networks
from ganshift.runtime.mode import Mode
from ganshift.storage.model_file import Model
from ganshift.storage.pretrained import find_model
from ganshift.storage.results import claim_results, results_folder, run_of
from ganshift.storage.tensor_file import write_tensor_file
from ganshift.training.run_split import dataset_of

NOTE, MEAN, SHARED = "README.txt", "average.safetensors", "share"


class Export(Mode):
    def run(self) -> int:
        self.group.from_leader(self._export)
        return 0

    def _export(self) -> None:
        model, output = find_model(self.settings), self.settings.output
        folder, files = results_folder(output, model, "export"), [f"{name}.onnx" for name in NAMES]
        means = [MEAN] if self.settings.restore.average > 1 else []
        claim_results(
            folder, "export", {"model": model.identity}, [*files, *means, NOTE, SHARED], output.overwrite
        )
        for name in means:
            write_tensor_file(folder / name, "model", model.as_model_file())
            log.info(f"Wrote {short_path(folder / name)}")
        self._write_shared(model, folder / SHARED)
        if "editor" not in model.arch.model.parts:
            log.warning("Only an editor is written as ONNX, and this model has none.")
        elif not (find_spec("onnx") and find_spec("onnxruntime")):
            log.warning('For ONNX files too, run this in the ganshift checkout: pip install ".[export]"')
        else:
            _write_onnx(model, folder)

    def _write_shared(self, model: Model, folder: Path) -> None:
        (folder / SHEET).unlink(missing_ok=True)
        dataset, with_sheet = self._data_of(model), self.settings.output.share_sheet
        write_tensor_file(RunPaths(folder).model, "model", model.as_model_file())
        if dataset and with_sheet:
            translator, seed = photo_translator(model.build(), self.hardware), self.settings.train.seed
            sheet = held_out_sheet(
                translator, dataset.held_out, seed, latent=2, reference=0, paired=dataset.paired
            )
            write_image(folder / SHEET, sheet)
        description = dataset.describe() if dataset else None
        write_text(folder / CARD, model_card(model, run_of(model.path), description, with_sheet=with_sheet))
        log.info(f"Wrote a model to share in {short_path(folder)}. Its {CARD} says how to upload it.")

    def _data_of(self, model: Model) -> Dataset | None:
        """Only a sheet needs it."""
        try:
            _, dataset = dataset_of(model, self.settings, quietly=True)
        except UserError as error:
            if self.settings.output.share_sheet:
                raise
            log.info(f"The card does not count the images, since they are not at hand. {error}")
            return None
        return dataset


def _write_onnx(model: Model, folder: Path) -> None:
    exporter = Exporter(model.networks.float())
    for name in NAMES:
        difference = exporter.export(name, path := folder / f"{name}.onnx")
        log.info(f"Wrote {short_path(path)}. onnxruntime differs from PyTorch by {difference:.1e} at most.")
    usage = _usage(model.networks)
    write_text(folder / NOTE, usage)
    log.info(f"\n{usage}")


def _usage(networks: Networks) -> str:
    arch, generator, multiple = networks.arch, networks.generator, networks.generator.stride
    height, width = arch.image_size
    colours = "RGB" if arch.channels == 3 else "grey"
    image = (
        f"one-hot over {', '.join(arch.classes.names)}"
        if arch.model.edits_masks
        else f"{colours} bytes / 127.5 - 1"
    )
    if arch.formats:
        image = "each domain's range scaled to [-1, 1], with its bands repeated to fill the channels"
    values = (
        f"  column {column} ({group.name}): "
        + ", ".join(f"{at} {value}" for at, value in enumerate(group.values))
        for column, group in enumerate(arch.groups.members)
    )
    guided = arch.model.guided and not arch.model.edits_masks
    style, planes = "style, mask" if guided else "style", arch.generator_channels
    lines = [
        f"mapping.onnx: code (batch, {arch.model.latent_dim}), label -> style (batch, {arch.style_dim})",
        f"style_encoder.onnx: image (batch, {planes}, {height}, {width}), label -> style",
        f"generator.onnx: image (batch, {planes}, height, width), {style} -> translated",
        f"The generator's height and width are free multiples of {multiple}. It learnt at {height}x{width}.",
        *(["Keep that scale, with the subject in the middle."] if generator.fixed_scale else []),
        *generator.advice,
        *([f"A pixel acts at most {reach} px away."] if (reach := generator.receptive_field) else []),
        f"image is float32, {image}. code holds normal numbers.",
        *([f"mask is float32 and one-hot over {', '.join(arch.classes.names)}."] if guided else []),
        "translated holds each class's probability."
        if arch.model.edits_masks
        else "Clip translated to [-1, 1].",
        f"label is int64, (batch, {len(arch.groups.members)}). Of several groups, {KEEP} keeps one.",
        *values,
        *(f"  domain {at} has {format}" for at, format in enumerate(arch.formats)),
        "",
        "from onnxruntime import InferenceSession",
        '(style,) = InferenceSession("mapping.onnx").run(None, {"code": code, "label": label})',
        '(translated,) = InferenceSession("generator.onnx").run(None, {"image": image, "style": style'
        + (', "mask": mask})' if guided else "})"),
    ]
    return "\n".join(lines) + "\n"
