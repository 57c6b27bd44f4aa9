"""`--mode test`: sheets of held-out images, with random styles and references, or by several models."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ganshift.datasets.dataset import Images
from ganshift.inference.mask_translator import photo_translator
from ganshift.inference.style_sheets import comparison_sheet, held_out_sheet
from ganshift.media.images import write_image
from ganshift.misc.console import log, short_path, suggest
from ganshift.misc.errors import UserError
from ganshift.runtime.mode import Mode
from ganshift.storage.model_file import Model
from ganshift.storage.pretrained import find_model
from ganshift.storage.results import claim_results, results_folder
from ganshift.training.run_split import dataset_of

SHEETS = {"latent.png": (4, 0), "reference.png": (0, 4)}  # random styles and references, per target
COMPARISON = "comparison.png"


class Test(Mode):
    def run(self) -> int:
        self.group.from_rank_zero(self._compare if self.settings.eval.rivals else self._write_sheets)
        return 0

    def _compare(self) -> None:
        settings, target = self.settings, self.settings.demo.target
        paths = settings.train.pretrained_model or settings.run_dir, *settings.eval.rivals
        models = {
            short_path(path): find_model(settings.replace({"train.pretrained_model": path})) for path in paths
        }
        largest = max(models.values(), key=lambda model: math.prod(model.arch.image_size))
        for name, model in models.items():
            if (model.arch.groups, model.arch.formats) != (largest.arch.groups, largest.arch.formats):
                raise UserError(f"{name} has other targets or pixel formats than {short_path(largest.path)}.")
        translators = {name: photo_translator(each.networks, self.hardware) for name, each in models.items()}
        only = None if target is None else largest.arch.groups.parse(target)
        sheet = comparison_sheet(translators, self._unseen(largest, models.values()), only)
        folder, origin = (
            results_folder(settings.output, None, "test"),
            [each.identity for each in models.values()],
        )
        claim_results(folder, "test", {"models": origin}, [COMPARISON], settings.output.overwrite)
        write_image(folder / COMPARISON, sheet)
        log.info(f"Wrote {short_path(folder / COMPARISON)}")

    def _unseen(self, largest: Model, models: Iterable[Model]) -> Images:
        """Those of its held-out images that no other model has learnt from."""
        dataset, learnt = dataset_of(largest, self.settings)[1], set[Path]()
        for model in (each for each in models if each is not largest and each.data.root):
            other = dataset_of(model, self.settings)[1]
            learnt |= {other.root / each for each in set(other.train.paths) - set(other.held_out.paths)}
        held_out = dataset.held_out
        unseen = held_out.only(np.flatnonzero([dataset.root / each not in learnt for each in held_out.paths]))
        if len(np.unique(unseen.labels)) < len(np.unique(held_out.labels)):
            raise UserError("These models hold out too few of the same images. Test each one alone.")
        return unseen

    def _write_sheets(self) -> None:
        output, seed = self.settings.output, self.settings.train.seed
        model = find_model(self.settings)
        translator = photo_translator(model.networks, self.hardware)
        target = self.settings.demo.target
        only = None if target is None else translator.groups.parse(target)
        _, dataset = dataset_of(model, self.settings)
        folder = results_folder(output, model, "test")
        claim_results(folder, "test", {"model": model.identity, "seed": seed}, SHEETS, output.overwrite)

        for name, (latent, reference) in SHEETS.items():
            sheet = held_out_sheet(
                translator,
                dataset.held_out,
                seed,
                latent=latent,
                reference=reference,
                only=only,
                paired=dataset.paired and not reference,
            )
            write_image(folder / name, sheet)
            log.info(f"Wrote {short_path(folder / name)}")

        held_out, direction = dataset.held_out, translator.arch.direction
        path = held_out.paths[held_out.having({0: direction.source})[0] if direction else 0]
        joined = (
            dataset.paired
            and len({held_out.labels[at, 0] for at, each in enumerate(held_out.paths) if each == path}) > 1
        )
        halves = ["--paired", *([] if direction else ["--direction", "AtoB"])] if joined else []
        inputs = (dataset.root / path).parent
        demo = suggest("--mode", "demo", "--pretrained_model", model.path, "--rgb_demo", inputs, *halves)
        config = ", with the same --config" if model.custom_networks else ""
        log.info(f"Next, translate a folder{config}:\n  {demo}")
