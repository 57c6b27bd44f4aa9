"""The page that goes with a shared model. Whatever came from the user stands in it as text."""

import html
import json
from contextlib import suppress
from typing import Any

from ganshift import __version__
from ganshift.config import Settings, nest
from ganshift.misc.own_files import SHEET
from ganshift.misc.run_paths import RunPaths
from ganshift.misc.sizes import format_size
from ganshift.settings.files import read_lock
from ganshift.settings.merge import checked
from ganshift.settings.yaml_file import to_yaml
from ganshift.storage.lock import PLACES, without_paths
from ganshift.storage.model_file import Model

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


def model_card(model: Model, run: RunPaths | None, description: str | None, *, with_sheet: bool) -> str:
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
    if run:
        public = {
            key: value
            for key, value in read_lock(run.lock).items()
            if key.startswith(("data.", "train.", "loss.")) and key not in (*PLACES, "data.formats")
        }
        values = checked(public, str(run.lock)) | values
    plain = Settings().flat()
    return without_paths({key: value for key, value in values.items() if value != plain[key]})


def _scores(model: Model, run: RunPaths) -> dict[str, Any]:
    """Those of `eval` if it scored these weights, or else training's own at this step."""
    reports = []
    for path in sorted(run.path.glob("eval*/scores.json")):
        with suppress(OSError, ValueError):
            reports.append(json.loads(path.read_bytes()))
    for report in reports:
        if report.get("model") == model.identity:
            found = {
                "by DINOv2": report.get("judge", {}).get("pairs"),
                "against the partners": report.get("partners"),
            }
            return {name: each for name, each in found.items() if each}
    with suppress(OSError, ValueError, KeyError):
        for record in map(json.loads, run.metrics.read_bytes().splitlines()):
            quick = {
                name: float(f"{record[key]:.3g}") for name in TRUSTED if (key := f"eval/{name}") in record
            }
            if quick and record["step"] == model.stored.header["step"]:
                return {"by the quick evaluation of training": quick}
    return {}
