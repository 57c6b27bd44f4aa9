"""`--mode test`: sheets of held-out images, with random styles and with references."""

from ganshift.inference.mask_translator import photo_translator
from ganshift.inference.style_sheets import held_out_sheet
from ganshift.media.images import write_image
from ganshift.misc.console import log, short_path, suggest
from ganshift.runtime.mode import Mode
from ganshift.storage.pretrained import find_model
from ganshift.storage.results import claim_results, results_folder
from ganshift.training.run_split import dataset_of

SHEETS = {"latent.png": (4, 0), "reference.png": (0, 4)}  # random styles and references, per target


class Test(Mode):
    def run(self) -> int:
        self.group.from_rank_zero(self._write_sheets)
        return 0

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
