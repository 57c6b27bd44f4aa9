"""A logger of the user's own."""

from ganshift.loggers.sink import Entry, RunInfo
from ganshift.misc.custom_code import TARGET, Part, build
from ganshift.misc.errors import UserError


class CustomLogger:
    def __init__(self, part: Part, run: RunInfo) -> None:
        self._custom = build(part, folder=run.folder, settings=run.settings.flat(), identity=run.identity)
        if not callable(getattr(self._custom, "write", None)):
            raise UserError(f"The logger {part[TARGET]} needs a method write(step, values, sheet).")

    def write(self, entry: Entry) -> None:
        self._custom.write(entry.step, dict(entry.values), entry.sheet)

    def close(self) -> None:
        if hasattr(self._custom, "close"):
            self._custom.close()
