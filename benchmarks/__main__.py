"""Measures, prints, and writes the figures into docs/benchmarks.md: `python -m benchmarks [PART ...]`.

A part is a module with `measure(device)` and `report(results)`. It may name the variables that it `NEEDS`,
and say at what size and in what style its `PICTURES` are scored.
"""

import argparse
import importlib
import json
import os
import re
from pathlib import Path

import torch

from benchmarks.setup import machine
from scripts.make_shoes import DEBIAN_FOLDER

NAMES = (
    *("photos", "lengths", "photo_sets", "pairs", "styles", "faces", "face_masks", "face_variants"),
    *("quick_start", "speed", "translating", "step_time", "accelerations", "loading"),
    *("large_photos", "large_inputs", "slides", "limits"),
)
PARTS = {name: importlib.import_module(f"benchmarks.{name}") for name in NAMES}
ON_GPU = "-gpu"  # ends the name of results from a GPU, which stand beside those from a CPU
RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"


def section(name: str) -> str:
    part, stored = name.removesuffix(ON_GPU), json.loads((RESULTS / f"{name}.json").read_text())
    pictures = f"{stored['pictures']}; " if stored.get("pictures") else ""
    return f"{PARTS[part].report(stored['results'])}\n*`{part}`: {pictures}{stored['machine']}.*\n"


def updated_page() -> str:
    """The page, with each part's stored results between its two marks."""
    marked = re.compile(r"<!-- ([\w-]+) -->\n.*?<!-- end -->", re.DOTALL)
    return marked.sub(lambda mark: f"<!-- {mark[1]} -->\n{section(mark[1])}<!-- end -->", PAGE.read_text())


def _measure(name: str, device: torch.device) -> None:
    part, on_gpu = PARTS[name], device.type == "cuda"
    if unset := [each for each in getattr(part, "NEEDS", ()) if each not in os.environ]:
        print(f"{name} is not measured without {' and '.join(unset)}. See benchmarks/{name}.py.")
    elif name == "accelerations" and not on_gpu:
        print(f"{name} is not measured without a GPU.")
    else:
        stored = {"machine": machine(device), "pictures": getattr(part, "PICTURES", None)}
        text = json.dumps(stored | {"results": part.measure(device)}, indent=1)
        (RESULTS / f"{name}{ON_GPU if on_gpu else ''}.json").write_text(text + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"default: all of {', '.join(PARTS)}")
    parser.add_argument("--stored", action="store_true", help="print the last results without measuring")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.set_num_threads(1)
    if not given.stored and "quick_start" in (given.parts or PARTS) and not DEBIAN_FOLDER.exists():
        parser.error(
            "quick_start needs Debian's package dataset-fashion-mnist; install it, or name other parts"
        )
    for part in given.parts or PARTS:
        if not given.stored:
            _measure(part, device)
        for name in (part, part + ON_GPU):
            if (RESULTS / f"{name}.json").exists():
                print(section(name), flush=True)
    PAGE.write_text(updated_page())


if __name__ == "__main__":
    main()
