"""What every dashboard is given, and must do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ganshift.config import Settings

Record = Mapping[str, float]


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
