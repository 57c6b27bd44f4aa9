"""A run's split: `held-out.txt` says what it holds out, and a checkpoint what it has trained on."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from ganshift.config import Settings
from ganshift.datasets.dataset import Dataset
from ganshift.datasets.opening import open_dataset
from ganshift.datasets.splitting import Split, listed
from ganshift.datasets.unpacking import with_custom_dataset
from ganshift.misc.files import read_text, write_text
from ganshift.misc.run_paths import RunPaths
from ganshift.storage.migrate import was_migrated
from ganshift.storage.model_file import Model, described_by
from ganshift.storage.results import run_of
from ganshift.storage.tensor_file import DamagedFile, Stored, read_tensor_file
from ganshift.training.origin import Origin, Resume, Rewind, WarmStart
from ganshift.training.state import saved_files

FORMER = ""  # among a checkpoint's files, the name of `Split.former`; no path is empty


def inherited_split(origin: Origin, run: RunPaths) -> Split:
    if isinstance(origin, Resume):
        return replace(
            _read(run, origin.checkpoint), own=True, cut_by=described_by(origin.checkpoint.header)[0]
        )
    if isinstance(origin, WarmStart):
        return replace(split_of(origin.model), own=isinstance(origin, Rewind), cut_by=origin.model.data)
    return Split()


def split_of(model: Model) -> Split:
    run = run_of(model.path)
    if "files" in model.stored.tensors:
        return _read(run, model.stored)
    for path in run.saved_checkpoints() if run else ():
        with suppress(DamagedFile):
            return _read(run, read_tensor_file(path))
    return _read(run, None)


def dataset_of(model: Model, asked: Settings, *, quietly: bool = False) -> tuple[Settings, Dataset]:
    """The model's own data, or that which `asked` names, of which only unseen images are held out."""
    settings, own = model.data_settings(with_custom_dataset(asked)), model.data_settings(Settings()).data
    is_own = (settings.data.root, settings.data.builtin) == (own.root, own.builtin)
    if is_own and run_of(model.path):  # another share would move the strips of large images
        settings = settings.replace({"data.held_out": model.data.held_out})
    earlier = replace(split_of(model), own=is_own, cut_by=model.data)
    dataset = open_dataset(settings, quietly=quietly, known=model.arch.groups, earlier=earlier)
    dataset.require(model.arch.groups, model.arch.classes)
    return settings, dataset


def write_held_out(run: RunPaths, dataset: Dataset) -> None:
    """A file that is missing or unreadable for now keeps its place."""
    present = set(map(listed, [*dataset.train.paths, *dataset.held_out.paths]))
    paths = (dataset.earlier.held_out - present).union(dataset.held_out.paths)
    write_text(run.held_out, "".join(f"{path}\n" for path in sorted(paths)))


def with_former(files: Mapping[str, str], checksums: Iterable[str]) -> dict[str, str]:
    """The training files as a checkpoint keeps them."""
    former = " ".join(sorted(checksums))
    return {**files, FORMER: former} if former else dict(files)


def checksums_of(files: Mapping[str, str]) -> dict[str, str]:
    """Of each training file's bytes, without its page, mask and labels."""
    return {listed(path): each.split()[0] for path, each in files.items() if path != FORMER}


def _read(run: RunPaths | None, checkpoint: Stored | None) -> Split:
    text = read_text(run.held_out, "list", 1000) if run and run.held_out.exists() else ""
    held_out = frozenset(listed(line) for line in text.split("\n") if line)
    if not checkpoint:
        return Split(held_out, None) if held_out else Split()
    files = saved_files(checkpoint)
    former = frozenset(files.get(FORMER, "").split())
    return Split(held_out, checksums_of(files), former, splits_stacks=was_migrated(checkpoint))
