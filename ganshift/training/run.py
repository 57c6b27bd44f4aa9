"""An open run, as the loop and its helpers see it."""

from dataclasses import dataclass

from ganshift.config import Settings
from ganshift.data_loader import Loader
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware
from ganshift.training.run_folder import RunFolder
from ganshift.training.state import TrainState


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    loader: Loader
    state: TrainState
    hardware: Hardware
    group: ProcessGroup

    @property
    def settings(self) -> Settings:
        return self.state.settings
