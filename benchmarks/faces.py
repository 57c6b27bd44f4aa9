"""The default run on CelebA-HQ's eyeglasses, smile, gender and hat, judged on faces that it never saw.

FACES names the folder of `out_highres` and the attribute table. FACE_MASKS names that of `images` and
`masks`, on which the segmenter learns that tells hair and background.
"""

from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks import face_data, face_judge, face_masks
from benchmarks.face_data import GROUPS, HOME, TEST, labels, pixels
from benchmarks.setup import announced, table, train
from ganshift.inference.translator import Translator
from ganshift.media.images import pictures_of
from ganshift.media.sheets import draw_sheet
from ganshift.runtime.hardware import Hardware

SOURCES, FOR_TWO, ON_SHEET, REFERENCES = 100, 80, 6, 10
GLASSES = GROUPS.index("eyeglasses")
EYES = slice(56, 68), np.r_[42:56, 72:86]  # rows and columns at 128 px
VALUES = {"gender": ("female", "male")}


def spelt(group: str, value: int) -> str:
    return f"{group}={VALUES.get(group, ('no', 'yes'))[value]}"


@dataclass
class Trial:
    translator: Translator
    groups: tuple[str, ...] = GROUPS

    def read(self, features: Tensor) -> np.ndarray:
        return face_judge.verdicts(features, self.groups)

    def translated(self, faces: Tensor, styles: Tensor) -> Tensor:
        parts = zip(faces.split(8), styles.split(8), strict=True)
        return torch.cat([next(self.translator.translate_pixels(part, [own])) for part, own in parts])

    def turned(self, numbers: np.ndarray, groups: tuple[int, ...], seed: int = 0) -> Tensor:
        """Each face with the other value in these groups, in a random style of its own."""
        targets = ({group: int(1 - labels(self.groups)[each, group]) for group in groups} for each in numbers)
        styles = [
            self.translator.random_style(*each).vector
            for each in zip(targets, [seed] * len(numbers), numbers.tolist(), strict=True)
        ]
        return self.translated(pixels(numbers), torch.stack(styles))

    def one_edit(self, group: int, value: int, count: int, sheet: list[Any]) -> dict[str, Any]:
        name = self.groups[group]
        numbers = face_judge.sources(name, 1 - value, count)
        faces, outputs = pixels(numbers), self.turned(numbers, (group,))
        features = face_judge.tokens(outputs)
        before, after = self.read(face_judge.of_real(numbers)), self.read(features)
        pairs = torch.stack([faces, outputs], 1)[:ON_SHEET].flatten(0, 1)
        sheet.append((spelt(name, value), pictures_of(pairs)))
        change = (outputs.float() - faces).abs().mean(3)
        return {
            "edit": spelt(name, value),
            "probe": float((before[:, group] != value).mean()),
            "probe_on_target": face_judge.accuracy_on_matches(numbers, self.groups, group, value),
            "success": float((after[:, group] == value).mean()),
            "kept": {
                other: float((after == before)[:, at].mean())
                for at, other in enumerate(self.groups)
                if at != group
            },
            "gap_closed": face_judge.gap_closed(numbers, features, name, value),
            "around": float(change[face_masks.hair_and_background(faces)].mean()),
        }

    def each_edit(self, count: int, name: str) -> list[dict[str, Any]]:
        """It also leaves a sheet of that name in the work folder."""
        sheet: list[Any] = []
        rows = [
            announced(name, self.one_edit(*each, count, sheet))
            for each in product(range(len(self.groups)), (1, 0))
        ]
        draw_sheet(["source", "edited"] * ON_SHEET, sheet, (128, 128)).save(HOME / f"{name}.png")
        return rows

    def two_edits(self, pair: tuple[int, int]) -> float:
        """On as many faces with each of the four pairs of values, as far as there are such."""
        faces, values = np.array(TEST), labels(self.groups)[TEST][:, pair]
        numbers = np.concatenate(
            [faces[(values == each).all(1)][: FOR_TWO // 4] for each in product((0, 1), repeat=2)]
        )
        found = self.read(face_judge.tokens(self.turned(numbers, pair)))
        return float((found != labels(self.groups)[numbers])[:, pair].all(1).mean())

    def glasses(self) -> dict[str, float]:
        """By the eyes' brightness. References are the darkest and the clearest of the test faces' glasses."""
        numbers = face_judge.sources("eyeglasses", 0, FOR_TWO)
        faces, worn = pixels(numbers), pixels(face_judge.sources("eyeglasses", 1, SOURCES))
        ordered = worn[_eyes(worn).mean((1, 2, 3)).argsort()]
        references = [
            each.repeat(FOR_TWO // REFERENCES, 1, 1, 1)
            for each in (ordered[:REFERENCES], ordered[-REFERENCES:])
        ]
        dark, clear = (
            self.translated(faces, self.translator.reference_vectors(each, {GLASSES: 1}))
            for each in references
        )
        first, second = (self.turned(numbers, (GLASSES,), seed) for seed in (0, 1))
        rows = {
            "source": faces,
            "dark": references[0],
            "→": dark,
            "clear": references[1],
            "→ ": clear,
            "random": first,
            "another": second,
        }
        draw_sheet(
            [""] * 10, [(name, pictures_of(each[:10])) for name, each in rows.items()], (128, 128)
        ).save(HOME / "glasses.png")
        shades = [_eyes(each).mean((1, 2, 3)) for each in (dark, clear, *references)]
        return {
            "followed": float((shades[0] < shades[1]).double().mean()),
            **dict(
                zip(
                    ("dark", "clear", "dark_reference", "clear_reference"),
                    (float(each.mean()) for each in shades),
                    strict=True,
                )
            ),
            "diversity": float((_eyes(first) - _eyes(second)).abs().mean()),
        }


def _eyes(faces: Tensor) -> Tensor:
    return faces[:, EYES[0]][:, :, EYES[1]].float()


def measure(device: torch.device) -> dict[str, Any]:
    if not face_data.has_both_sets():
        return {}
    model, seconds = train("faces default", ["--dataset", face_data.with_attributes(), "--eval_every", "0"])
    trial = Trial(Translator(model.networks, Hardware(device)))
    pairs = combinations(range(len(GROUPS)), 2)
    return {
        "minutes": seconds / 60,
        "step": model.stored.header["step"],
        "glasses": announced("glasses", trial.glasses()),
        "edits": trial.each_edit(SOURCES, "default"),
        "two": announced(
            "two", {" and ".join(GROUPS[at] for at in pair): trial.two_edits(pair) for pair in pairs}
        ),
    }


def table_of(edits: list[dict[str, Any]]) -> str:
    def row(each: dict[str, Any]) -> tuple[str, ...]:
        worst = min(each["kept"], key=each["kept"].get)
        kept = f"{each['kept'][worst]:.0%} ({worst})"
        return (
            f"`{each['edit']}`",
            f"{each['success']:.0%}",
            kept,
            f"{each['gap_closed']:.0%}",
            f"{each['around']:.1f}",
            f"{each['probe']:.0%}, {each['probe_on_target']:.0%}",
        )

    header = (
        "edit",
        "succeeds",
        "least kept",
        "gap closed",
        "hair and background, of 255",
        "probe on real faces",
    )
    return table(header, map(row, edits))


def report(results: dict[str, Any]) -> str:
    if not results:
        return "Not measured.\n"
    glasses, two = (
        results["glasses"],
        ", ".join(f"{name} {share:.0%}" for name, share in results["two"].items()),
    )
    return (
        f"{table_of(results['edits'])}\n"
        f"Two edits at once both succeed: {two}.\n\n"
        f"Dark references (brightness {glasses['dark_reference']:.0f}) give eyes of {glasses['dark']:.0f}, "
        f"and clear ones ({glasses['clear_reference']:.0f}) give {glasses['clear']:.0f}. The dark one gives "
        f"the darker result on {glasses['followed']:.0%} of faces. Two random styles differ there by "
        f"{glasses['diversity']:.0f} of 255.\n\n"
        f"The run took {results['step']:,} steps and {results['minutes']:.0f} minutes.\n"
    )
