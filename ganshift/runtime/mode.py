"""What every mode is given, and must do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from ganshift.config import Settings
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware


@dataclass
class Mode(ABC):
    settings: Settings
    hardware: Hardware
    group: ProcessGroup

    @abstractmethod
    def run(self) -> int:
        """Gives the exit status."""
