"""`--mode export`: the editor as ONNX files, with a note on how to call them."""

from ganshift.inference.onnx_export import KEEP, NAMES, Exporter
from ganshift.misc.console import log, short_path
from ganshift.misc.errors import UserError
from ganshift.misc.files import write_text
from ganshift.models.architecture import Architecture
from ganshift.models.photo.decoder import reach
from ganshift.runtime.mode import Mode
from ganshift.storage.pretrained import find_model
from ganshift.storage.results import claim_results, results_folder
from ganshift.storage.tensor_file import write_tensor_file

NOTE, MEAN = "README.txt", "average.safetensors"


class Export(Mode):
    def run(self) -> int:
        self.group.from_leader(self._export)
        return 0

    def _export(self) -> None:
        model, output = find_model(self.settings), self.settings.output
        if "editor" not in model.arch.model.parts:
            raise UserError(
                "Only a model's editor is exported, and this model has none. Train one with --parts."
            )
        folder, files = results_folder(output, model.path, "export"), [f"{name}.onnx" for name in NAMES]
        means = [MEAN] if self.settings.restore.average > 1 else []
        claim_results(folder, "export", {"model": model.identity}, [*files, *means, NOTE], output.overwrite)
        for name in means:
            write_tensor_file(folder / name, "model", model.as_model_file())
            log.info(f"Wrote {short_path(folder / name)}")
        exporter = Exporter(model.networks.float())
        for name, file in zip(NAMES, files, strict=True):
            difference = exporter.export(name, folder / file)
            log.info(
                f"Wrote {short_path(folder / file)}. "
                f"onnxruntime differs from PyTorch by {difference:.1e} at most."
            )
        usage = _usage(model.arch, exporter.multiple)
        write_text(folder / NOTE, usage)
        log.info(f"\n{usage}")


def _usage(arch: Architecture, multiple: int) -> str:
    height, width = arch.image_size
    colours = "RGB" if arch.channels == 3 else "grey"
    image = (
        f"one-hot over {', '.join(arch.classes.names)}"
        if arch.model.edits_masks
        else f"{colours} bytes / 127.5 - 1"
    )
    values = (
        f"  column {column} ({group.name}): "
        + ", ".join(f"{at} {value}" for at, value in enumerate(group.values))
        for column, group in enumerate(arch.groups.members)
    )
    guided = arch.model.guided and not arch.model.edits_masks
    style, planes = "style, mask" if guided else "style", arch.planes
    lines = [
        f"mapping.onnx: code (batch, {arch.model.latent_dim}), label -> style (batch, {arch.style_dim})",
        f"style_encoder.onnx: image (batch, {planes}, {height}, {width}), label -> style",
        f"generator.onnx: image (batch, {planes}, height, width), {style} -> translated",
        f"The generator's height and width are free multiples of {multiple}. It learnt at {height}x{width}.",
        *(["Keep that scale, with the subject in the middle."] if arch.is_framed else []),
        *(["For the best results, edit one group in each call."] if arch.model.regions else []),
        *([f"A pixel acts at most {reach(arch.model)} px away."] if arch.is_photo else []),
        f"image is float32, {image}. code holds normal numbers.",
        *([f"mask is float32 and one-hot over {', '.join(arch.classes.names)}."] if guided else []),
        "translated holds each class's probability."
        if arch.model.edits_masks
        else "Clip translated to [-1, 1].",
        f"label is int64, (batch, {len(arch.groups.members)}). Of several groups, {KEEP} keeps one.",
        *values,
        "",
        "from onnxruntime import InferenceSession",
        '(style,) = InferenceSession("mapping.onnx").run(None, {"code": code, "label": label})',
        '(translated,) = InferenceSession("generator.onnx").run(None, {"image": image, "style": style'
        + (', "mask": mask})' if guided else "})"),
    ]
    return "\n".join(lines) + "\n"
