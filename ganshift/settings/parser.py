"""From the words of a command line, in any of their spellings, to a `Command`."""

import argparse
import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NoReturn

from ganshift import __version__
from ganshift.misc.console import log
from ganshift.misc.errors import UserError
from ganshift.settings.flags import (
    ALIASES,
    ATTRIBUTE_FLAGS,
    EQUIVALENTS,
    EVERY_FLAG,
    FLAGS,
    FREQUENT,
    SHORTHANDS,
    TRAINING_MODES,
    Flag,
)

MODES = {
    "train": "train.Train",
    "test": "test.Test",
    "demo": "demo.Demo",
    "eval": "evaluate.Eval",
    "export": "export.Export",
    "pass": "dry_run.DryRun",
}
MODE_ALIASES = {"training": "train", "evaluation": "eval"}
CLOSE = 0.75  # the likeness from which a flag is suggested
TRUTHS = {"1": True, "true": True, "0": False, "false": False}
EXAMPLES = """examples:
  ganshift --mode train                      learn the built-in shoes
  ganshift --mode train --dataset photos/    a subfolder per domain
  ganshift --mode demo --pretrained_model runs/photos --rgb_demo in/

Flags work in any letter case, and with - for _.
--help_all lists the rarer ones, and docs/settings.md every setting."""


@dataclass(frozen=True)
class Command:
    mode: str
    dataset: str | None
    configs: list[str]
    flags: dict[Flag, Any]
    assignments: list[str]
    local_rank: int | None
    world_size: int | None
    added_attributes: Sequence[str] = ()


STRAY_WORDS = (
    (r"\w+\.\w+\S*=", "Put --set before a setting"),
    (r"\w+=", "Write a setting as --set section.key=value, and join several targets with commas"),
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        hints = (hint for word, hint in STRAY_WORDS if re.search(f"unrecognized arguments: {word}", message))
        raise UserError(f"{message}. {next(hints, '--help_all lists the flags')}.")


class _FullHelp(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        base_parser(in_full=True).print_help()
        parser.exit()


def base_parser(*, in_full: bool = False) -> argparse.ArgumentParser:
    """It takes every flag. Its help shows the frequent ones, unless it is `in_full`."""

    def rare(text: str) -> str:
        return text if in_full else argparse.SUPPRESS

    parser = _Parser(
        prog="ganshift",
        usage="%(prog)s --mode MODE [flags]",
        epilog=EXAMPLES,
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, max_help_position=27),
        allow_abbrev=False,
        add_help=False,
    )
    add = parser.add_argument
    add("-h", "--help", action="help", help=argparse.SUPPRESS)
    add("--help_all", action=_FullHelp, nargs=0, help=argparse.SUPPRESS)
    add("--version", action="version", version=f"ganshift {__version__}", help=rare("print the version"))
    add("--mode", type=_mode, choices=MODES, metavar="MODE", help=", ".join(MODES))
    add("--dataset", metavar="NAME", help="a folder, a YAML file, or a built-in name")
    add("--dataset_test", metavar="NAME", help=rare("other data for test and eval"))
    add("--config", action="append", default=[], metavar="FILE", help="settings in YAML or Python")
    add(
        "--set",
        action="extend",
        nargs="+",
        default=[],
        metavar="K=V",
        help="any setting, such as loss.style=2",
    )
    add("--EVAL", action="store_true", help=argparse.SUPPRESS)
    add("--local_rank", type=int, help=argparse.SUPPRESS)
    add("--world_size", type=int, help=argparse.SUPPRESS)
    for spelling, name in ATTRIBUTE_FLAGS.items():
        add(
            spelling,
            dest="added",
            action="append_const",
            const=name,
            default=[],
            help=rare(f"add the group {name}"),
        )
    for title, flags in FLAGS.items():
        add = parser.add_argument_group(title).add_argument
        for flag in flags:
            text = flag.help if flag.name in FREQUENT else rare(flag.help)
            if flag.name == "--ref_demo":
                add(flag.name, dest=flag.name, action="extend", nargs="+", metavar=flag.value, help=text)
            elif flag.name == "--pretrained_model":
                add(flag.name, dest=flag.name, nargs="+", metavar=flag.value, help=text)
            elif flag.value:
                add(flag.name, dest=flag.name, metavar=flag.value, help=text)
            else:
                on = not flag.name.startswith("--no_")
                add(flag.name, dest=flag.name, action="store_const", const=on, help=text)
    return parser


def parse(words: Sequence[str]) -> Command:
    parser = base_parser()
    known = {name.lower(): name for name in parser._option_string_actions} | ALIASES
    switches = {name for name, action in parser._option_string_actions.items() if action.nargs == 0}
    given = parser.parse_args(
        list(_without_truths([each for word in words for each in _respell(word, known)], switches))
    )
    if given.EVAL:
        given.mode = "eval"
    if given.mode is None:
        raise UserError(f"Say what to do with --mode: {', '.join(MODES)}. --help has examples.")
    flags = {flag: value for flag in EVERY_FLAG if (value := getattr(given, flag.name)) is not None}
    for first, second in combinations(flags, 2):
        if first.key == second.key and flags[first] != flags[second]:
            log.warning(f"{first.name} and {second.name} both set {first.key}, and {second.name} counts.")
    mode = "demo" if given.mode == "test" and getattr(given, "--rgb_demo") else given.mode
    dataset = given.dataset if mode in TRAINING_MODES else given.dataset_test or given.dataset
    return Command(
        mode, dataset, given.config, flags, given.set, given.local_rank, given.world_size, given.added
    )


def _without_truths(words: list[str], switches: set[str]) -> Iterator[str]:
    """`--ALL_ATTR=1` and `--ALL_ATTR 1` give that switch, and with 0 they turn it off."""
    for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        if name in switches and equals and value.lower() not in TRUTHS:
            raise UserError(f"{name} is on or off. Give it alone, or with 1 or 0, and not with '{value}'.")
        if name in switches and TRUTHS.get((value or after).lower(), True):
            yield name
        elif name in switches:
            yield from (
                f"--set={flag.key}={name.startswith('--no_')}" for flag in EVERY_FLAG if flag.name == name
            )
        elif not (before in switches and word.lower() in TRUTHS):
            yield word


def _mode(word: str) -> str:
    return MODE_ALIASES.get(word.lower(), word.lower())


def _hint(name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(
        name[2:], [each[2:] for each in known if each.startswith("--")], 1, CLOSE
    )
    return f"Did you mean '--{close[0]}'?" if close else "--help_all lists the flags."


def _respell(word: str, known: dict[str, str]) -> list[str]:
    if not word.startswith("--"):
        return [ALIASES.get(word, word)]
    typed, equals, value = word.partition("=")
    name = "--" + typed[2:].lower().replace("-", "_")
    if name in SHORTHANDS and (not equals or value.lower() in TRUTHS):
        return SHORTHANDS[name] if TRUTHS.get(value.lower(), True) else []
    if name not in known:
        raise UserError(
            f"Unknown flag {typed}. {EQUIVALENTS.get(name) or _hint(name, [*known, *SHORTHANDS])}"
        )
    return [known[name] + equals + value]
