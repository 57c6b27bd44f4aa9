"""`--mode test`: sheets of held-out images, with random styles and with references."""

from dataclasses import dataclass

from ganshift.config import Settings
from ganshift.data_loader import get_loader
from ganshift.misc.console import log, shown, suggest
from ganshift.misc.distributed import ProcessGroup
from ganshift.misc.hardware import Hardware
from ganshift.misc.images import write_image
from ganshift.misc.results import claim_results, results_folder
from ganshift.models.model_file import find_model
from ganshift.models.translator import Translator
from ganshift.showcase import held_out_sheet

STYLES = 4


@dataclass
class Test:
    settings: Settings
    hardware: Hardware
    group: ProcessGroup

    def run(self) -> int:
        self.group.from_leader(self._write_sheets)
        return 0

    def _write_sheets(self) -> None:
        output, seed = self.settings.output, self.settings.train.seed
        model = find_model(self.settings)
        translator = Translator(model.networks, self.hardware)
        dataset = get_loader(model.own_data(self.settings), self.hardware).dataset
        dataset.require(translator.groups)
        folder = results_folder(output, model.path, "test")
        claim_results(folder, "test", {"model": model.identity, "seed": seed}, output.overwrite)

        for name, latent, reference in (("latent", STYLES, 0), ("reference", 0, STYLES)):
            sheet = held_out_sheet(translator, dataset.held_out, seed, latent=latent, reference=reference)
            write_image(folder / f"{name}.png", sheet)
            log.info(f"Wrote {shown(folder / name)}.png")

        example = (dataset.root / dataset.held_out.paths[0]).parent
        demo = suggest("--mode", "demo", "--pretrained_model", model.path, "--rgb_demo", example)
        log.info(f"Next, translate a folder:\n  {demo}")
