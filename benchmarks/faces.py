"""The default run on CelebA-HQ's eyeglasses, smile, gender and hat, judged on faces that it never saw.

FACES names the folder of `out_highres`, with the faces at 256 px, and of the attribute table. FACE_MASKS
names that of `images` and `masks`, on which the segmenter learns that tells hair and background.
"""

from itertools import combinations, cycle, product
from typing import Any

import numpy as np
import torch
from torch import Tensor

import ganshift
from benchmarks import face_data, face_judge, face_masks
from benchmarks.face_data import GROUPS, SIZE, TEST, labels, pixels
from benchmarks.setup import announced, save_sheet, span, table, train

NEEDS = "FACES", "FACE_MASKS"
PICTURES = f"{SIZE} px, random styles"
SOURCES, FOR_TWO, REFERENCES = 100, 80, 10
EYES = slice(56, 68), np.r_[42:56, 72:86]  # rows and columns
VALUES = {"gender": ("female", "male")}


def spelt(group: str, value: int) -> str:
    return f"{group}={VALUES.get(group, ('no', 'yes'))[value]}"


class Trial:
    """A default run, without the quick evaluations, which take time and change no weight."""

    def __init__(self, name: str, groups: tuple[str, ...], device: torch.device) -> None:
        self.run = train(name, "--dataset", face_data.with_attributes(groups), "--eval_every", 0)
        self.model, self.groups = ganshift.load(self.run.folder, device.type), groups
        self.sheet: dict[str, np.ndarray] = {}

    def read(self, features: Tensor) -> np.ndarray:
        return face_judge.verdicts(features, self.groups)

    def turned(self, numbers: np.ndarray, edited: tuple[int, ...]) -> np.ndarray:
        """Each face with the other value in these groups, in a random style of its own."""
        outputs = []
        for number, face in zip(numbers.tolist(), pixels(numbers), strict=True):
            own = labels(self.groups)[number]
            target = ",".join(spelt(self.groups[group], 1 - own[group]) for group in edited)
            outputs.append(self.model.translate(face, target, seed=number))
        return np.array(outputs)

    def one_edit(self, group: int, value: int) -> dict[str, Any]:
        name = self.groups[group]
        numbers = face_judge.sources(name, 1 - value, SOURCES)
        faces, outputs = pixels(numbers), self.turned(numbers, (group,))
        self.sheet |= {spelt(name, 1 - value) + " →": faces, spelt(name, value): outputs}
        features = face_judge.tokens(outputs)
        before, after = self.read(face_judge.of_real(numbers)), self.read(features)
        kept = dict(zip(self.groups, (after == before).mean(0).tolist(), strict=True))
        change = np.abs(outputs.astype(int) - faces).mean(3)
        return {
            "edit": spelt(name, value),
            "probe": float((before[:, group] != value).mean()),
            "probe_on_target": face_judge.accuracy_on_matches(numbers, self.groups, group, value),
            "success": float((after[:, group] == value).mean()),
            "kept": {other: each for other, each in kept.items() if other != name},
            "gap_closed": face_judge.gap_closed(numbers, features, name, value),
            "around": float(change[face_masks.showing(faces, "hair", "background")].mean()),
        }

    def each_edit(self) -> list[dict[str, Any]]:
        """It also leaves a sheet in the run folder."""
        rows = [announced("edit", self.one_edit(*each)) for each in product(range(len(self.groups)), (1, 0))]
        save_sheet(self.run.folder / "edits.png", self.sheet)
        return rows

    def two_edits(self, pair: tuple[int, int]) -> float:
        """On as many faces with each of the four pairs of values, as far as there are such."""
        faces, values = np.array(TEST), labels(self.groups)[TEST][:, pair]
        numbers = np.concatenate(
            [faces[(values == each).all(1)][: FOR_TWO // 4] for each in product((0, 1), repeat=2)]
        )
        found = self.read(face_judge.tokens(self.turned(numbers, pair)))
        return float((found != labels(self.groups)[numbers])[:, pair].all(1).mean())

    def follows_glasses(self) -> float:
        """How often the darkest glasses, as references, give darker eyes than the clearest."""
        faces = pixels(face_judge.sources("eyeglasses", 0, FOR_TWO))
        worn = pixels(face_judge.sources("eyeglasses", 1, SOURCES))
        ordered = worn[_brightness(worn).argsort()]

        def wearing(references: np.ndarray) -> np.ndarray:
            pairs = zip(faces, cycle(references))
            return np.array([self.model.translate(face, "eyeglasses=yes", own) for face, own in pairs])

        dark, clear = wearing(ordered[:REFERENCES]), wearing(ordered[-REFERENCES:])
        save_sheet(self.run.folder / "glasses.png", {"source": faces, "dark": dark, "clear": clear})
        return float((_brightness(dark) < _brightness(clear)).mean())


def _brightness(faces: np.ndarray) -> np.ndarray:
    """Of the eyes."""
    return faces[:, EYES[0]][:, :, EYES[1]].mean((1, 2, 3))


def measure(device: torch.device) -> dict[str, Any]:
    trial, pairs = Trial("faces", GROUPS, device), combinations(range(len(GROUPS)), 2)
    return {
        "minutes": trial.run.minutes,
        "step": trial.run.step,
        "edits": trial.each_edit(),
        "follows_glasses": trial.follows_glasses(),
        "two": {" and ".join(GROUPS[at] for at in pair): trial.two_edits(pair) for pair in pairs},
    }


def report(results: dict[str, Any]) -> str:
    def row(edit: dict[str, Any], back: dict[str, Any]) -> tuple[str, ...]:
        figures = ((each["success"], min(each["kept"].values()), each["gap_closed"]) for each in (edit, back))
        return f"`{edit['edit']}`", *(f"{own:.0%} ({other:.0%})" for own, other in zip(*figures, strict=True))

    edits, header = results["edits"], ("edit (and back)", "succeeds", "others kept", "gap closed")
    return (
        f"{table(header, map(row, edits[::2], edits[1::2]))}\n"
        f"The run takes {results['minutes']:.0f} minutes. Two edits at once succeed on "
        f"{span(results['two'].values(), '.0%')}. Hair and background change by "
        f"{span((each['around'] for each in edits), '.0f')} of 255. A reference with dark lenses gives "
        f"darker eyes than a clear one on {results['follows_glasses']:.0%}.\n"
    )
