"""What the user sees: messages and progress, as a live bar on a terminal and plain lines elsewhere."""

import logging
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, TypeVar

from rich import progress
from rich.console import Console
from rich.table import Column

from ganshift.misc.errors import GanshiftError


class Terminal(Console):
    """Falls silent when nobody listens any more. rich would exit, and lose the steps since the last save."""

    pipe_closed = False

    def on_broken_pipe(self) -> None:
        Terminal.pipe_closed = True
        self._fall_silent()

    def __exit__(self, *details: Any) -> None:
        """Here rich writes. A terminal that has hung up gives an error too."""
        try:
            super().__exit__(*details)
        except OSError:
            self._fall_silent()

    def _fall_silent(self) -> None:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), self.file.fileno())


T = TypeVar("T")
log = logging.getLogger("ganshift")
terminal = Terminal(markup=False, highlight=False, emoji=False, soft_wrap=True)
SECONDS_BETWEEN_LINES = 10
_backlog = BufferingHandler(capacity=100_000)


class _TerminalHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = printable(record.getMessage())
        if record.levelno < logging.WARNING:
            terminal.print(text)
        else:  # a new Console finds the stderr that a live bar has redirected
            Terminal(stderr=True, soft_wrap=True).out(f"Warning: {text}", highlight=False)


class _FileHandler(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported once, by the next save, and not with a traceback per line."""


def short_path(path: Path) -> str:
    """The path as the user would type it."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def suggest(*words: str | Path) -> str:
    """A command to paste, spelt as the user started this one."""
    started = Path(sys.argv[0])
    names = {"main.py": ["python", sys.argv[0]], "__main__.py": ["python", "-m", "ganshift"]}
    spelt = [short_path(word) if isinstance(word, Path) else word for word in words]
    return quoted([*names.get(started.name, ["ganshift"]), *spelt])


def quoted(words: list[str]) -> str:
    """For this system's shell."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def printable(text: str) -> str:
    """File names may hold bytes that are not text."""
    return text.encode(terminal.encoding, "backslashreplace").decode(terminal.encoding)


def start_logging(to_terminal: bool) -> None:
    """Only one worker speaks; the others would repeat it."""
    log.setLevel(logging.DEBUG)
    log.propagate = False
    _backlog.flush()
    log.handlers = [_backlog, _TerminalHandler(logging.INFO)] if to_terminal else [_backlog]
    terminal.quiet, Terminal.pipe_closed = not to_terminal, False


@contextmanager
def log_to(path: Path) -> Iterator[None]:
    """Appends the log to `path`, beginning with what was said before its folder was known."""
    handler = _FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%F %T"))
    for record in _backlog.buffer:
        handler.handle(record)
    _backlog.flush()
    log.removeHandler(_backlog)
    log.addHandler(handler)
    try:
        yield
    except Exception as error:
        log.debug(f"Stopped by: {error}", exc_info=not isinstance(error, GanshiftError))
        raise
    finally:
        log.removeHandler(handler)
        with suppress(OSError):
            handler.close()


class Progress:
    bars = True
    """Whether a terminal gets them."""

    def __init__(self, title: str, total: int, done: int = 0, *, quiet: bool = False) -> None:
        self.title, self.total, self.done = title, total, done
        self._quiet = quiet
        self.restart_clock()
        self._note = ""
        self._bar = progress.Progress(
            progress.BarColumn(12),
            progress.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=False)),
            console=terminal,
            transient=True,
            refresh_per_second=2,
            disable=quiet or not (Progress.bars and terminal.is_interactive),
        )
        self._task = self._bar.add_task(title, total=total, completed=done)

    def __enter__(self) -> "Progress":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def restart_clock(self) -> None:
        self._done_at_start = self.done
        self._started = self._last_line = time.monotonic()

    def advance(self, count: int = 1) -> None:
        self.done += count
        self._bar.update(self._task, completed=self.done, description=self._line())
        if not self._note and time.monotonic() - self._last_line > SECONDS_BETWEEN_LINES:
            self._write_line()

    def track(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            yield item
            self.advance()

    def note(self, text: str) -> None:
        """Shows `text` beside the bar. From now on, plain lines come with each note."""
        self._note = f" | {text}"
        self._write_line()

    def _write_line(self) -> None:
        self._last_line = time.monotonic()
        log.log(logging.INFO if self._bar.disable and not self._quiet else logging.DEBUG, self._line())

    def _line(self) -> str:
        speed = (self.done - self._done_at_start) / max(time.monotonic() - self._started, 1e-9)
        left = timedelta(seconds=round((self.total - self.done) / speed)) if speed else "?"
        return f"{self.title} {self.done}/{self.total}, {speed:.3g}/s, {left} left{self._note}"


def columns(rows: list[tuple[str, str, str]], align: str = "<") -> str:
    """Plain lines, which the log keeps and `grep` can search."""
    first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
    return "".join(f"{name:{first}}  {middle:{align}{second}}  {rest}\n" for name, middle, rest in rows)
