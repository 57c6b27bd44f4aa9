"""`--mode export`: a copy to share with its card, and the model as ONNX files."""

import html
import json
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ganshift import __version__
from ganshift.config import Settings, nest
from ganshift.datasets.dataset import Dataset
from ganshift.inference.mask_translator import photo_translator
from ganshift.inference.module import NO_MASK_MODELS
from ganshift.inference.onnx_export import NAMES, WHOLE, Exporter, usage
from ganshift.inference.style_sheets import held_out_sheet
from ganshift.loggers.records import read_records
from ganshift.media.images import write_image
from ganshift.misc.console import log, short_path
from ganshift.misc.errors import UserError
from ganshift.misc.files import write_text
from ganshift.misc.run_paths import SHEET, RunPaths
from ganshift.misc.sizes import format_size
from ganshift.runtime.mode import Mode
from ganshift.settings.files import read_lock, to_yaml
from ganshift.settings.merge import checked
from ganshift.storage.lock import PLACES, without_paths
from ganshift.storage.model_file import Model
from ganshift.storage.pretrained import find_model
from ganshift.storage.results import claim_results, results_folder, run_of
from ganshift.storage.tensor_file import write_tensor_file
from ganshift.training.run_split import dataset_of

NOTE, MEAN, SHARED = "README.txt", "average.safetensors", "share"
CARD = "README.md"
# The small classifier's scores are left out: it flatters a model, and a reader could not know that.
TRUSTED = ("gap_closed", "structure_lost", "segmenter_miou", "painter_l1")
TEMPLATE = """---
library_name: ganshift
pipeline_tag: image-to-image
tags: [ganshift, gan]
---

# A ganshift model

This model translates images. It was exported by ganshift {version} after {step:,} steps of training.

{sheet}## Data

{data}

## Scores

{scores}

## Settings

These differ from ganshift's plain defaults.

{settings}

## Using it

```sh
ganshift --mode demo --pretrained_model hf://OWNER/NAME --rgb_demo in/ --out out/
```

```python
import ganshift

model = ganshift.load("hf://OWNER/NAME")
model.translate("photo.jpg"{target})
```

## Uploading it

Check that you may share a model that learnt from this data. Then run these in this folder.

```sh
hf auth login
hf upload OWNER/NAME . .
```
"""


class Export(Mode):
    def run(self) -> int:
        self.group.from_rank_zero(self._export)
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
        if not model.arch.has_editor:
            log.warning("Only a generator with styles is written as ONNX, and this model has none.")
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
        write_text(folder / CARD, _model_card(model, run_of(model.path), description, with_sheet=with_sheet))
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
        path = folder / f"{name}.onnx"
        if name == WHOLE and model.arch.through_masks:
            path.unlink(missing_ok=True)  # another model's, under --overwrite
            log.warning(f"{path.name} is not written: it {NO_MASK_MODELS}")
            continue
        difference = exporter.export(name, path)
        log.info(f"Wrote {short_path(path)}. onnxruntime differs from PyTorch by {difference:.1e} at most.")
    note = usage(model.networks)
    write_text(folder / NOTE, note)
    log.info(f"\n{note}")


def _model_card(model: Model, run: RunPaths | None, description: str | None, *, with_sheet: bool) -> str:
    """`run` is the folder that it came from, and `description` that of its data, where they are known."""
    arch = model.arch
    data = {
        "name": model.data.name,
        **({"images": description} if description else {}),
        "labels": arch.groups.as_dict(),
        **(
            {"direction": " → ".join(arch.groups.names[each] for each in arch.direction)}
            if arch.direction
            else {}
        ),
        "size": format_size(arch.image_size),
        "pixels": arch.describe_pixels(),
    }
    scores = _scores(model, run) if run else {}
    return TEMPLATE.format(
        version=__version__,
        target="" if arch.direction else ', target="ONE OF THE LABELS"',
        step=model.stored.header["step"],
        sheet=f"![Held-out images and their translations]({SHEET})\n\n" if with_sheet else "",
        data=_as_text(data),
        scores=_as_text(scores) if scores else "It has not been scored. `--mode eval` does that.",
        settings=_as_text(nest(_settings(model, run))),
    )


def _as_text(values: dict[str, Any]) -> str:
    return f"<pre>\n{html.escape(to_yaml(values), quote=False)}</pre>"


def _settings(model: Model, run: RunPaths | None) -> dict[str, Any]:
    """Custom parts are left out, since their arguments can hold anything."""
    values = {f"model.{key}": value for key, value in model.arch.model.model_dump(mode="json").items()}
    plain = Settings().flat()
    if run:
        shown = plain.keys() - {*PLACES, "data.formats"}  # a lock may hold keys that are no settings any more
        public = {
            key: value
            for key, value in read_lock(run.lock).items()
            if key in shown and key.startswith(("data.", "train.", "loss."))
        }
        values = checked(public, str(run.lock)) | values
    return without_paths({key: value for key, value in values.items() if value != plain[key]})


def _scores(model: Model, run: RunPaths) -> dict[str, Any]:
    """Those of `eval` if it scored these weights, or else training's own at this step."""
    reports = []
    for path in sorted(run.path.glob("eval*/scores.json")):
        with suppress(OSError, ValueError):
            reports.append(json.loads(path.read_bytes()))
    for report in reports:
        if report.get("model") == model.identity and "pairs" in report:
            return {name: report[name] for name in ("image_size", "weights", "pairs") if name in report}
    for record in read_records(run.metrics):
        quick = {name: float(f"{record[key]:.3g}") for name in TRUSTED if (key := f"eval/{name}") in record}
        if quick and record["step"] == model.stored.header["step"]:
            return {"by the quick evaluation of training": quick}
    return {}
