"""The base parser. Most flags are a short way to give one setting."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from ganshift import __version__
from ganshift.misc.errors import UserError, did_you_mean
from ganshift.misc.labels import NICKNAMES

MODES = {
    "train": "train.Train",
    "test": "test.Test",
    "demo": "demo.Demo",
    "eval": "evaluate.Eval",
    "export": "export.Export",
    "pass": "dry_run.DryRun",
}
TRAINING_MODES = ("train", "pass")
MODE_ALIASES = {"training": "train", "evaluation": "eval"}
EXAMPLES = """examples:
  ganshift --mode train                       learn the built-in shoes, in minutes
  ganshift --mode train --dataset photos/     one subfolder per domain
  ganshift --mode demo --pretrained_model runs/photos --rgb_demo in/ --target dog

Flags work in any letter case, and with - for _."""


class Flag(NamedTuple):
    name: str
    key: str
    value: str | None
    """What the help calls its value. Without one, the flag is a switch."""
    help: str


ATTRIBUTE_FLAGS = {f"--{name.upper()}": name for name in NICKNAMES}
FLAGS = {
    "data": (
        Flag("--image_size", "data.image_size", "SIZE", "128, or 96x160 with the height first"),
        Flag("--DATASET_SAMPLED", "data.sampled", "P", "use P percent of the training images"),
        Flag("--cache_dir", "run.cache_dir", "DIR", "where decoded images are kept"),
        Flag("--num_workers", "hardware.num_workers", "N", "threads that decode images"),
    ),
    "attributes and masks": (
        Flag(
            "--attributes", "data.attributes", "A,B", "the groups; " + ", ".join(ATTRIBUTE_FLAGS) + " add one"
        ),
        Flag("--ALL_ATTR", "data.all_attributes", None, "use every attribute in the table"),
        Flag("--TRAIN_MASK", "model.edits_masks", None, "edit semantic masks, and paint photos from them"),
        Flag("--parts", "train.parts", "LIST", "train only some of editor,painter,segmenter"),
        Flag("--MOD", "model.modulated", None, "modulated convolutions in place of AdaIN"),
        Flag("--SPLIT_STYLE", "model.split_style", None, "shorter styles for all groups but the first"),
        Flag("--FAN", "model.guided", None, "keep the detail of chosen classes"),
    ),
    "training": (
        Flag("--recipe", "train.recipe", "NAME", "fast (default) or stargan2"),
        Flag("--steps", "train.steps", "N", "the run's length; a larger one extends it"),
        Flag("--batch_size", "train.batch_size", "N", "images in a step"),
        Flag("--lr", "train.lr", "RATE", "learning rate"),
        Flag("--f_lr", "train.f_lr", "RATE", "the mapping network's learning rate"),
        Flag("--seed", "train.seed", "N", "keys every random draw"),
    ),
    "the run": (
        Flag("--run_dir", "run.dir", "DIR", "default: runs/<data set's name>"),
        Flag("--restart", "run.restart", None, "move the old run aside and start anew"),
        Flag("--allow_changes", "run.allow_changes", None, "go on although settings or files changed"),
        Flag("--stop_at", "run.stop_at", "STEP", "save and stop at this step"),
        Flag("--limit_sec", "run.limit_sec", "S", "save and stop after S seconds"),
        Flag("--save_every", "run.save_every", "N", "steps between checkpoints"),
        Flag("--sample_every", "log.sample_every", "N", "steps between sample sheets"),
        Flag("--log_every", "log.every", "N", "steps between records"),
    ),
    "using a model": (
        Flag("--pretrained_model", "train.pretrained_model", "PATH", "a run folder, model or checkpoint"),
        Flag("--rgb_demo", "demo.input", "PATH", "the image, video or folder to translate"),
        Flag("--ref_demo", "demo.reference", "PATH", "styles from here; or hat=a.jpg hair=b.jpg"),
        Flag("--sem_demo", "demo.mask", "PATH", "the inputs' masks"),
        Flag("--rgb_label", "demo.label", "NAME", "what the inputs show"),
        Flag("--target", "demo.target", "NAME", "dog, or hat=yes,bangs=no; default: each in turn"),
        Flag("--crop_face", "demo.crop_face", None, "translate the face alone, and paste it back"),
        Flag("--samples", "demo.samples", "N", "random styles per input"),
        Flag("--strength", "demo.strength", "S", "from the input's own style (0) to the target's (1)"),
        Flag("--native", "demo.native", None, "translate at full resolution"),
        Flag("--glide", "demo.glide", None, "a GIF that glides from style to style"),
        Flag("--web", "demo.web", None, "serve a page on 127.0.0.1"),
        Flag("--port", "demo.port", "N", "the page's port"),
        Flag("--out", "output.dir", "DIR", "default: inside the run folder"),
        Flag("--overwrite", "output.overwrite", None, "replace the results of another model or seed"),
    ),
    "scores and dashboards": (
        Flag("--eval_every", "eval.every", "N", "steps between quick evaluations; 0 for none"),
        Flag("--patience", "eval.patience", "N", "stop after N evaluations without a new best"),
        Flag("--features", "eval.features", "NAME", "classifier (default), dino, inception or a file"),
        Flag("--lpips", "eval.lpips", None, "measure diversity with LPIPS too"),
        Flag("--real", "eval.real", "DIR", "with --fake: score one folder against another"),
        Flag("--fake", "eval.fake", "DIR", "the generated images to score"),
        Flag("--TENSORBOARD", "log.tensorboard", None, "write event files in the run folder"),
        Flag("--VISDOM", "log.visdom", None, "plot on a Visdom server"),
        Flag("--visdom_url", "log.visdom_url", "URL", "default: http://127.0.0.1:8097"),
        Flag("--WANDB", "log.wandb", None, "log to Weights & Biases"),
        Flag("--COMET", "log.comet", None, "log to Comet"),
    ),
    "hardware": (
        Flag("--GPU", "hardware.gpu", "LIST", "auto (default), NO_CUDA, all, or such as 0,1"),
        Flag("--precision", "hardware.precision", "NAME", "auto (default), fp32, bf16, fp16 or fp64"),
        Flag("--accumulate", "hardware.accumulate", "N", "split the batch in N, to save memory"),
        Flag("--deterministic", "hardware.deterministic", None, "repeat exactly on a GPU too"),
    ),
    "several workers": (
        Flag("--nproc", "hardware.nproc", "N", "start N processes on this machine"),
        Flag("--nnodes", "hardware.nnodes", "N", "the number of machines"),
        Flag("--node_rank", "hardware.node_rank", "N", "this machine's number, from 0"),
        Flag("--master_addr", "hardware.master_addr", "HOST", "the address of machine 0"),
        Flag("--master_port", "hardware.master_port", "PORT", "a free port on machine 0"),
        Flag("--backend", "hardware.backend", "NAME", "auto (default), horovod, nccl or gloo"),
        Flag("--scaling", "train.scaling", "RULE", "fixed (default), linear or sqrt"),
        Flag("--dist_log", "log.per_rank", None, "write a log for each worker"),
    ),
}
EVERY_FLAG = [flag for flags in FLAGS.values() for flag in flags]
USED_BY = {
    **dict.fromkeys(("--rgb_demo", "--ref_demo", "--samples"), ("demo",)),
    **dict.fromkeys(("--sem_demo", "--rgb_label", "--crop_face"), ("demo",)),
    **dict.fromkeys(("--strength", "--native", "--glide", "--web", "--port"), ("demo",)),
    **dict.fromkeys(("--out", "--overwrite"), ("test", "demo", "eval", "export")),
    **dict.fromkeys(("--real", "--fake"), ("eval",)),
    "--target": ("test", "demo"),
}

# Other tools' spellings. They stand in docs/command-line.md and not in --help.
ALIASES = {
    "-c": "--config",
    "-m": "--mode",
    "-d": "--dataset",
    "-i": "--rgb_demo",
    "-j": "--num_workers",
    "--demo_path": "--rgb_demo",
    "--nproc_per_node": "--nproc",
    "--dist_addr": "--master_addr",
    "--dist_port": "--master_port",
}
SHORTHANDS = {
    "--cpu": ["--GPU=NO_CUDA"],
    "--parallel": ["--GPU=all"],
    "--horovod": ["--backend=horovod", "--scaling=linear"],
    "--distributed": [],  # the launcher is detected
    "--load_last": [],  # a run always resumes
}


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


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. --help lists the flags.")


def base_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="ganshift",
        usage="%(prog)s --mode MODE [flags]",
        description="Learn to translate images between domains, and apply what was learnt.",
        epilog=EXAMPLES,
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, max_help_position=28),
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--version", action="version", version=f"ganshift {__version__}")
    add("--mode", type=_mode, choices=MODES, metavar="MODE", help=", ".join(MODES))
    add("--dataset", metavar="NAME", help="a folder, a YAML file, or a built-in name; default: shoes")
    add("--dataset_test", metavar="NAME", help="other data for test and eval")
    add("--config", action="append", default=[], metavar="FILE", help="a YAML file of settings")
    add("--set", action="extend", nargs="+", default=[], metavar="KEY=VALUE", help="such as loss.r1=5")
    add("--EVAL", action="store_true", help=argparse.SUPPRESS)
    add("--local_rank", type=int, help=argparse.SUPPRESS)
    add("--world_size", type=int, help=argparse.SUPPRESS)
    for spelling, name in ATTRIBUTE_FLAGS.items():
        add(spelling, dest="added", action="append_const", const=name, default=[], help=argparse.SUPPRESS)
    for title, flags in FLAGS.items():
        add = parser.add_argument_group(title).add_argument
        for flag in flags:
            if flag.name == "--ref_demo":
                add(flag.name, dest=flag.key, action="extend", nargs="+", metavar=flag.value, help=flag.help)
            elif flag.value:
                add(flag.name, dest=flag.key, metavar=flag.value, help=flag.help)
            else:
                add(flag.name, dest=flag.key, action="store_const", const=True, help=flag.help)
    return parser


def parse(words: Sequence[str]) -> Command:
    parser = base_parser()
    known = {name.lower(): name for name in parser._option_string_actions} | ALIASES
    given = parser.parse_args([each for word in words for each in _respell(word, known)])
    if given.EVAL:
        given.mode = "eval"
    if given.mode is None:
        raise UserError(f"Say what to do with --mode: {', '.join(MODES)}. --help has examples.")
    flags = {flag: value for flag in EVERY_FLAG if (value := getattr(given, flag.key)) is not None}
    mode = "demo" if given.mode == "test" and getattr(given, "demo.input") else given.mode
    dataset = given.dataset if mode in TRAINING_MODES else given.dataset_test or given.dataset
    return Command(
        mode, dataset, given.config, flags, given.set, given.local_rank, given.world_size, given.added
    )


def _mode(word: str) -> str:
    return MODE_ALIASES.get(word.lower(), word.lower())


def _respell(word: str, known: dict[str, str]) -> list[str]:
    if not word.startswith("--"):
        return [ALIASES.get(word, word)]
    typed, equals, value = word.partition("=")
    name = "--" + typed[2:].lower().replace("-", "_")
    if name in SHORTHANDS and not equals:
        return SHORTHANDS[name]
    if name not in known:
        hint = did_you_mean(name, [*known, *SHORTHANDS]) or " --help lists the flags."
        raise UserError(f"Unknown flag {typed}.{hint}")
    return [known[name] + equals + value]
