"""A run's records, and where it keeps and shows them itself: metrics.jsonl, the plots and the terminal."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from ganshift.config import Settings
from ganshift.media.images import UnreadableImage
from ganshift.media.reading import read_image
from ganshift.misc.console import Progress, log
from ganshift.misc.files import replacing, write_text

Record = Mapping[str, float]
PLOTTED = (
    *("success", "gap_closed", "structure_lost", "frechet", "kid", "accuracy", "others_kept"),
    *("content_ratio", "segmenter_miou", "painter_miou"),
)
MOST_FRAMES, WIDEST_FRAME = 40, 1000
FRAME_MILLISECONDS, LAST_FRAME_MILLISECONDS = 400, 2500
LOSSES = ("D", "G", "cycle", "content", "painting", "segmentation")
SCORES = {
    "accuracy": "accuracy {:.0%}",
    "others_kept": "others kept {:.0%}",
    "frechet": "Fréchet ({features}) {:.4g}",
    "kid": "kernel distance {:.3g}",
    "content_ratio": "content ratio {:.2f}",
}


@dataclass(frozen=True)
class Entry:
    step: int
    values: Record
    sheet: Path | None = None


@dataclass(frozen=True)
class RunInfo:
    folder: Path
    identity: str
    """32 hexadecimal digits that stay the same when the run resumes."""
    settings: Settings
    history: Sequence[Entry]
    """What the run logged before this start."""


class Sink(Protocol):
    def write(self, entry: Entry) -> None: ...

    def close(self) -> None: ...


def read_records(path: Path) -> list[Record]:
    """Passes over a line that a crash cut short."""
    records: list[Record] = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        try:
            record = json.loads(line)
        except ValueError:
            continue
        if isinstance(record, dict) and isinstance(record.get("step"), int):
            records.append(record)
    return records


def rewind_records(path: Path, first_step: int) -> list[Record]:
    """Drops the records that training is about to write again, and gives the others."""
    kept = [each for each in read_records(path) if each["step"] < first_step]
    write_text(path, "".join(map(_line, kept)))
    return kept


def append_record(path: Path, record: Record) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(_line(record))
        file.flush()
        os.fsync(file.fileno())  # it must reach the disk before a checkpoint that comes after it


def _line(record: Record) -> str:
    return json.dumps({name: value for name, value in record.items() if math.isfinite(value)}) + "\n"


def plot_curves(entries: Sequence[Entry], path: Path) -> None:
    """A panel per loss and per main score, with a line for each update or kind of style."""
    from matplotlib.figure import Figure  # it takes a second to import

    panels: dict[str, dict[str, list[tuple[int, float]]]] = {}
    for entry in entries:
        for key, value in entry.values.items():
            line, _, name = key.partition("/")
            if line.split("_")[0] in ("d", "g", "painter", "segmenter") or name in PLOTTED:
                panels.setdefault(name, {}).setdefault(line, []).append((entry.step, value))
    rows = max(1, math.ceil(len(panels) / 4))
    figure = Figure(figsize=(12, 2.4 * rows))
    figure.subplots_adjust(0.05, 0.18 / rows, 0.98, 1 - 0.14 / rows, wspace=0.25, hspace=0.5)
    for place, name in enumerate(sorted(panels, key=PLOTTED.__contains__), 1):
        axes = figure.add_subplot(rows, 4, place, title=name, xlabel="step")
        for line, points in panels[name].items():
            axes.plot(*zip(*points, strict=True), label=line, marker="." if len(points) < 30 else "")
        if name in ("frechet", "kid"):  # they start a hundred times higher than they end
            axes.set_yscale("log")
        axes.legend(fontsize="small", loc="best")
    with replacing(path, sync=False) as partial:
        figure.savefig(partial, dpi=90)


def animate_sheets(entries: Sequence[Entry], path: Path) -> None:
    sheets = [entry.sheet for entry in entries if entry.sheet]
    frames = []
    for index in np.linspace(0, len(sheets) - 1, min(len(sheets), MOST_FRAMES)).round().astype(int):
        try:
            frames.append(read_image(sheets[index]))
        except UnreadableImage:
            continue
        frames[-1].thumbnail((WIDEST_FRAME, WIDEST_FRAME))
    if frames:
        durations = [FRAME_MILLISECONDS] * (len(frames) - 1) + [LAST_FRAME_MILLISECONDS]
        with replacing(path, sync=False) as partial:
            frames[0].save(partial, save_all=True, append_images=frames[1:], duration=durations, loop=0)


class Terminal:
    def __init__(self, progress: Progress, features: str) -> None:
        self._progress, self._features = progress, features

    def write(self, entry: Entry) -> None:
        values = entry.values
        if "seconds_per_step" in values:
            last = {name.partition("/")[2]: value for name, value in values.items()}
            if "real" in last:
                last |= {"D": last["real"] + last["fake"], "G": last.get("adversarial", 0)}
            self._progress.note(" ".join(f"{name} {last[name]:.2f}" for name in LOSSES if name in last))
        if "eval/success" in values:
            names = {"success": "edits succeed", "others_kept": "others kept", "gap_closed": "gap closed"}
            found = (
                f"{name} {values[key]:.0%}" for at, name in names.items() if (key := f"eval/{at}") in values
            )
            log.info(f"Step {entry.step}: {', '.join(found)}")
        elif "eval/gap_closed" in values:
            closed, lost = values["eval/gap_closed"], values["eval/structure_lost"]
            log.info(f"Step {entry.step}: gap closed {closed:.0%}, structure lost {lost:.2f}")
        elif "eval/classifier_accuracy" in values:
            scores = [
                form.format(values[key], features=self._features)
                for name, form in SCORES.items()
                if (key := f"eval_latent/{name}") in values
            ]
            if "eval/double_accuracy" in values:
                scores.insert(1, f"two edits at once {values['eval/double_accuracy']:.0%}")
            real = values["eval/classifier_accuracy"]
            caveat = f"by the run's classifier, which gets {real:.0%} of real images right"
            log.info(f"Step {entry.step}: {', '.join(scores)} ({caveat})")
        if overlaps := [f"{key[5:-5]} {value:.2f}" for key, value in values.items() if key.endswith("_miou")]:
            log.info(f"Step {entry.step}: mIoU of the {', '.join(overlaps)}")

    def close(self) -> None:
        pass
