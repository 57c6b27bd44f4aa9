"""Prints the tables of docs/benchmarks.md: `python -m benchmarks [PART ...]`."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

import torch

from benchmarks import (
    accelerations,
    all_reduce,
    attributes,
    face_masks,
    face_others,
    face_variants,
    faces,
    large_inputs,
    large_photos,
    larger_images,
    limits,
    loading,
    pairs,
    photos,
    quick_start,
    scarce_data,
    scoring,
    speed,
    step_time,
    styles,
    time_to_quality,
    translating,
)
from benchmarks.setup import RESULTS, machine
from scripts.make_shoes import DEBIAN_FOLDER

PARTS: dict[str, Any] = {
    module.__name__.partition(".")[2]: module
    for module in (
        photos,
        speed,
        pairs,
        styles,
        faces,
        face_others,
        face_masks,
        face_variants,
        large_photos,
        quick_start,
        time_to_quality,
        larger_images,
        attributes,
        step_time,
        accelerations,
        scarce_data,
        translating,
        large_inputs,
        scoring,
        loading,
        limits,
        all_reduce,
    )
}
ON_GPU = "-gpu"  # ends the name of results from a GPU, which stand beside those from a CPU
PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"


def section(name: str) -> str:
    if not (path := RESULTS / f"{name}.json").exists():
        return "Not measured.\n"
    stored = json.loads(path.read_text())
    return f"{PARTS[name.removesuffix(ON_GPU)].report(stored['results'])}\nOn {stored['machine']}.\n"


def updated_page() -> str:
    """The page, with each part's stored results between its two marks."""
    marked = re.compile(r"<!-- ([\w-]+) -->\n.*?<!-- end -->", re.DOTALL)
    return marked.sub(lambda mark: f"<!-- {mark[1]} -->\n{section(mark[1])}<!-- end -->", PAGE.read_text())


def _measure(part: str, device: torch.device) -> None:
    on_gpu = device.type == "cuda"
    if PARTS[part] is accelerations and not on_gpu:
        print(f"{part} needs a GPU, and is not measured.")
        return
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    stored = {"machine": machine(device), "results": PARTS[part].measure(device)}
    (RESULTS / f"{part}{ON_GPU if on_gpu else ''}.json").write_text(json.dumps(stored, indent=1) + "\n")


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
                print(f"## {name}\n\n{section(name)}", flush=True)
    PAGE.write_text(updated_page())


if __name__ == "__main__":
    main()
