"""Runs on CelebA-HQ's attributes, scored by `--mode eval` on faces that they never saw.

FACES names the folder of `out_highres`, with the faces at 256 px, and of the attribute table.
"""

from typing import Any

import numpy as np
import torch

import ganshift
from benchmarks import face_data
from benchmarks.setup import announced, loader_for, read, save_sheet, scores, table, train
from ganshift.misc.run_paths import RunPaths
from ganshift.runtime.hardware import Hardware

NEEDS = ("FACES",)
SIZE, SOURCES, FOR_TONES, REFERENCES = 256, 40, 20, 4
PICTURES = f"{SIZE} px, typical style"
RUNS = {
    "faces-smile6": "gender,eyeglasses,hair,bangs,earrings,hat",
    "faces-others": "Smiling,Blond_Hair,Goatee,Young",
}
OF_SKIN = "gender", "Young"
CHEEKS, EYES = np.s_[:, 156:176, np.r_[88:104, 152:168]], np.s_[:, 112:136, np.r_[84:112, 144:172]]
SCORES = "success", "others_kept", "gap_closed", "fid"
FEW = f"eval.sources={SOURCES}", f"eval.reals={2 * SOURCES}", "eval.styles=1"


class Trial:
    """A run without the quick evaluations, which take time and change no weight."""

    def __init__(self, name: str, device: torch.device) -> None:
        words = "--dataset", face_data.with_attributes(), "--attributes", RUNS[name], "--eval_every", 0
        self.run = train(name, *words)
        self.model = ganshift.load(self.run.folder, device.type)
        self.data = loader_for(["--config", str(RunPaths(self.run.folder).lock)], Hardware()).dataset

    def faces(self, target: str, count: int) -> np.ndarray:
        chosen = self.data.held_out.having(self.data.groups.parse(target))[:count]
        return read([self.data.root / self.data.held_out.paths[each] for each in chosen], SIZE)

    def edited(self, faces: np.ndarray, target: str, **style: Any) -> np.ndarray:
        return np.array([self.model.translate(each, target, crop_face=False, **style) for each in faces])

    def side_effects(self) -> dict[str, float]:
        """In levels of 255. It also leaves a sheet in the run folder."""
        tones, darkness, idle, sheet = [], [], [], dict[str, np.ndarray]()
        for name, values in self.model.groups.items():
            for own, other in (values, values[::-1]):
                faces = self.faces(f"{name}={own}", FOR_TONES)
                outputs, again = (self.edited(faces, f"{name}={each}") for each in (other, own))
                sheet |= {f"{name}={own} →": faces, f"{name}={other}": outputs}
                idle.append(np.abs(again.astype(int) - faces).mean())
                if name not in OF_SKIN:
                    before, after = (each[CHEEKS].mean((1, 2)) for each in (faces, outputs))
                    tones += np.abs(after - before).mean(1).tolist()
                    darkness += before.mean(1).tolist()
        save_sheet(self.run.folder / "edits.png", sheet)
        darkest = np.array(tones)[np.argsort(darkness)[: len(tones) // 5]]
        return {"tone": np.mean(tones), "tone_of_darkest": darkest.mean(), "idle": np.mean(idle)}

    def follows_glasses(self) -> float:
        """How often the darkest glasses, as a reference, give darker eyes than the clearest."""
        faces, worn = self.faces("eyeglasses=no", FOR_TONES), self.faces("eyeglasses=yes", SOURCES)
        ordered = worn[worn[EYES].mean((1, 2, 3)).argsort()]
        dark, clear = (
            self.edited(faces, "eyeglasses=yes", reference=ordered[at])[EYES].mean((1, 2, 3))
            for at in (REFERENCES, -REFERENCES)
        )
        return float((dark < clear).mean())

    def measure(self) -> dict[str, Any]:
        pairs = scores("--pretrained_model", self.run.folder, "--set", *FEW)["pairs"]
        edits = {way.rpartition(" ")[2]: {key: own[key] for key in SCORES} for way, own in pairs.items()}
        styles = {"follows_glasses": self.follows_glasses()} if "eyeglasses" in self.model.groups else {}
        return (
            {"minutes": self.run.minutes, "step": self.run.step, "edits": edits}
            | self.side_effects()
            | styles
        )


def measure(device: torch.device) -> dict[str, Any]:
    return {name: announced(name, Trial(name, device).measure()) for name in RUNS}


def report(results: dict[str, Any]) -> str:
    return "\n".join(map(_of_run, results.values()))


def cells(scores: dict[str, float]) -> list[str]:
    return [f"{scores[key]:{'.0f' if key == 'fid' else '.0%'}}" for key in SCORES]


def _of_run(run: dict[str, Any]) -> str:
    names, edits = list(run["edits"]), list(run["edits"].values())
    rows = [
        (f"`{name}`", *(f"{own} ({other})" for own, other in zip(cells(there), cells(back), strict=True)))
        for name, there, back in zip(names[::2], edits[::2], edits[1::2], strict=True)
    ]
    mean = "mean", *cells({key: np.mean([each[key] for each in edits]) for key in SCORES})
    styles = run.get("follows_glasses")
    return (
        f"{table(('edit (and back)', 'succeeds', 'others kept', 'gap closed', 'FID'), [*rows, mean])}\n"
        f"That is after {run['step']:,} steps, in {run['minutes']:.0f} minutes. Edits that are not of the "
        f"skin change the cheeks' tone by {run['tone']:.1f} of 255, and by {run['tone_of_darkest']:.1f} on "
        f"the darkest fifth of the faces. An edit to the value that a face has changes it by "
        f"{run['idle']:.1f}."
        + (f" Darker lenses in the reference give darker eyes on {styles:.0%} of faces." if styles else "")
        + "\n"
    )
