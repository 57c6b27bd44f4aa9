"""The one logger. It fans each entry out to the terminal, the run's files and the dashboards."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image

from ganshift.config import Settings
from ganshift.loggers.dashboards import Comet, CustomLogger, TensorBoard, Visdom, WeightsAndBiases
from ganshift.loggers.records import (
    Entry,
    Record,
    RunInfo,
    Sink,
    Terminal,
    animate_sheets,
    append_record,
    plot_curves,
    rewind_records,
)
from ganshift.media.images import write_image
from ganshift.misc.console import Progress, log
from ganshift.misc.errors import UserError
from ganshift.misc.files import write_text
from ganshift.misc.run_paths import RunPaths

SECONDS_BETWEEN_PLOTS = 600
DASHBOARDS: dict[str, Callable[[RunInfo], Sink]] = {
    "tensorboard": TensorBoard,
    "visdom": Visdom,
    "wandb": WeightsAndBiases,
    "comet": Comet,
}


class Logger:
    def __init__(self, paths: RunPaths, settings: Settings, first_step: int, progress: Progress) -> None:
        self._paths, self._plots, self._drawn = paths, settings.log.plots, time.monotonic()
        self._history = _rewind(paths, first_step)
        self._sinks: dict[str, Sink] = {"terminal": Terminal(progress, settings.eval.features)}
        run = RunInfo(paths.path, _identity(paths.identity), settings, tuple(self._history))
        for name, start in DASHBOARDS.items():
            if getattr(settings.log, name):
                try:
                    self._sinks[name] = start(run)
                except UserError:
                    raise
                except Exception as error:
                    raise UserError(
                        f"--{name.upper()} cannot start: {error} Set it up, or drop the flag."
                    ) from error
        for name, part in settings.custom.loggers.items():
            self._sinks[f"the logger '{name}'"] = CustomLogger(part, run)

    def write(self, step: int, values: Record, sheet: Image.Image | None) -> None:
        entry = Entry(step, values, self._paths.sheet(step) if sheet else None)
        if sheet:
            write_image(self._paths.sheet(step), sheet)
        if values:
            append_record(self._paths.metrics, {"step": step, **values})
        self._history.append(entry)
        for name, sink in list(self._sinks.items()):
            with self._dropping_on_failure(name):
                sink.write(entry)
        if time.monotonic() - self._drawn > SECONDS_BETWEEN_PLOTS:
            self._draw()

    def close(self) -> None:
        for name, sink in list(self._sinks.items()):
            with self._dropping_on_failure(name):
                sink.close()
        self._draw()

    def _draw(self) -> None:
        self._drawn = time.monotonic()
        if not self._plots:
            return
        with self._dropping_on_failure("the plots"):
            plot_curves(self._history, self._paths.samples / "losses.png")
            animate_sheets(self._history, self._paths.samples / "progress.gif")

    @contextmanager
    def _dropping_on_failure(self, name: str) -> Iterator[None]:
        """No dashboard is worth a run."""
        try:
            yield
        except Exception as error:
            self._sinks.pop(name, None)
            log.warning(f"Going on without {name}: {error}")


def _rewind(paths: RunPaths, first_step: int) -> list[Entry]:
    """The entries before `first_step`. Later ones are removed, since training will make them again."""
    values = {
        int(record["step"]): {name: value for name, value in record.items() if name != "step"}
        for record in rewind_records(paths.metrics, first_step)
    }
    sheets = paths.sheets()
    for step in [step for step in sheets if step >= first_step]:
        sheets.pop(step).unlink()
    return [
        Entry(step, values.get(step, {}), sheets.get(step)) for step in sorted(values.keys() | sheets.keys())
    ]


def _identity(path: Path) -> str:
    if not path.exists():
        write_text(path, uuid.uuid4().hex)
    return path.read_text().strip()
