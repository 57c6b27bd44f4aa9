"""Failures that end the program with one message and a documented status."""

import difflib
import importlib
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

MOST_NAMED = 100  # files in one warning


class GanshiftError(Exception):
    status = 1

    def __reduce__(self) -> tuple[Any, ...]:
        """Errors travel between workers, and a subclass's `__init__` may take other arguments."""
        return type(self).__new__, (type(self), *self.args), vars(self)


class UserError(GanshiftError):
    """The user must change something. The message gives the cause and the remedy."""

    status = 2


class Diverged(GanshiftError):
    status = 3


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing if no choice is close."""
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""


def first_sentence(error: BaseException) -> str:
    """A library's message can run to many lines, or be empty."""
    return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".") or type(error).__name__


def listing(items: Sequence[str], most: int = 12) -> str:
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"This needs '{module}', which cannot be imported ({error}). "
            f'In the ganshift checkout, run: pip install ".[{extra}]"'
        ) from error
