"""The user's own classes and functions, which a settings file names by import path.

A part is a mapping with `_target_` and the arguments. Only settings ever reach `find`: what a model
file or a checkpoint records of a part is compared and shown, and nothing more.
"""

import functools
import importlib.machinery
import inspect
import pkgutil
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ganshift.misc.errors import GanshiftError, UserError

TARGET, FOLDER, WEIGHT = "_target_", "_folder_", "_weight_"
RESERVED = (TARGET, FOLDER, WEIGHT, "_partial_")  # Hydra's `_partial_` is accepted, and never needed
LIBRARIES = ("<", str(Path(__file__).parents[1]), *map(sysconfig.get_path, ("stdlib", "purelib")))

Part = Mapping[str, Any]


def arguments(part: Part) -> dict[str, Any]:
    return {name: value for name, value in part.items() if name not in RESERVED}


def without_folders(value: Any) -> Any:
    """Without the folders that code lies in, which may differ between machines."""
    if isinstance(value, Mapping):
        return {name: without_folders(each) for name, each in value.items() if name != FOLDER}
    return list(map(without_folders, value)) if isinstance(value, list | tuple) else value


def top_module(target: str) -> str:
    return target.replace(":", ".").partition(".")[0]


def find(part: Part) -> Callable[..., Any]:
    target, folder = part[TARGET], part.get(FOLDER)
    if folder:
        search_in(folder)
        _require_free_name(top_module(target), folder)
    with user_code_errors(
        f"Cannot import {target}", "Put its module beside the settings file, or install it."
    ):
        found = pkgutil.resolve_name(target)
    if not callable(found):
        raise UserError(f"{TARGET} must name a class or a function, and {target} is neither.")
    return found


def build(part: Part, *given: Any, **offered: Any) -> Any:
    """Calls the part with `given`, its own arguments, and those of `offered` that it has parameters for."""
    maker = find(part)
    with user_code_errors(f"Cannot make {part[TARGET]}", "Check its arguments in the settings file."):
        wanted = open_parameters(maker)
        return maker(*given, **{name: v for name, v in offered.items() if name in wanted} | arguments(part))


def as_function(part: Part) -> Callable[..., Any]:
    """An instance of a class; or a function, with its arguments filled in."""
    found = find(part)
    if inspect.isclass(found):
        return build(part)
    try:
        inspect.signature(found).bind_partial(**arguments(part))
    except TypeError as error:
        raise UserError(f"{part[TARGET]} {error}. A loss's weight is written {WEIGHT}.") from error
    except ValueError:  # it has no signature to check
        pass
    return functools.partial(found, **arguments(part))


def open_parameters(function: Callable[..., Any]) -> set[str]:
    """The names of those that no argument has filled yet."""
    called = function if inspect.isclass(function) else getattr(function, "forward", function)
    try:
        parameters = inspect.signature(called).parameters
    except ValueError:  # some built-in functions have no signature
        return set()
    return set(parameters) - set(getattr(function, "keywords", {}))


@contextmanager
def user_code_errors(what: str, remedy: str) -> Iterator[None]:
    """Turns a failure in the user's code into a message that says where it was."""
    try:
        yield
    except GanshiftError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [each for each in frames if not each.filename.startswith(LIBRARIES)]
        place = f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
        raise UserError(f"{what}: {type(error).__name__}: {error}{place}. {remedy}") from error


def search_in(folder: str) -> None:
    """As Python does in the folder of a script."""
    importlib.invalidate_caches()
    if folder not in sys.path:
        sys.path.insert(0, folder)


def _require_free_name(module: str, folder: str) -> None:
    own = importlib.machinery.PathFinder.find_spec(module, [folder])
    loaded = getattr(sys.modules.get(module), "__file__", None)
    if own and own.origin and loaded and Path(loaded).resolve() != Path(own.origin).resolve():
        raise UserError(f"{own.origin} has the name of another module that is in use. Rename it.")
