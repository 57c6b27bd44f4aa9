"""The defaults on four attributes that they are not tuned on, judged as in `faces`."""

from typing import Any

import torch

from benchmarks.face_data import OTHERS, has_both_sets, with_attributes
from benchmarks.faces import SOURCES, Trial, table_of
from benchmarks.setup import train
from ganshift.inference.translator import Translator
from ganshift.runtime.hardware import Hardware


def measure(device: torch.device) -> dict[str, Any]:
    if not has_both_sets():
        return {}
    model, seconds = train("faces others", ["--dataset", with_attributes(OTHERS), "--eval_every", "0"])
    trial = Trial(Translator(model.networks, Hardware(device)), OTHERS)
    return {"minutes": seconds / 60, "edits": trial.each_edit(SOURCES, "others")}


def report(results: dict[str, Any]) -> str:
    if not results:
        return "Not measured.\n"
    return f"{table_of(results['edits'])}\nThe run took {results['minutes']:.0f} minutes.\n"
