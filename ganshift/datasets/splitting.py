"""Which images train and which are held out.

What the user set apart never trains, and what a run has trained on is never held out. A hash of the path
places the rest. A stack, a pair and an image's copies stay together.
"""

import hashlib
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ganshift.config import DataSettings
from ganshift.labels.groups import DOMAIN, Groups
from ganshift.misc.errors import UserError

TRAINING, VALIDATION, TEST = range(3)  # test images are neither trained on nor scored
FEWEST_HELD_OUT = 2


@dataclass(frozen=True)
class Split:
    """What a run has done with its files. Paths are as `listed` gives them."""

    held_out: frozenset[str] = frozenset()
    trained: Mapping[str, str] | None = field(default_factory=dict)
    """Each file's checksum. None where no checkpoint is left to tell: then any other file may be one."""
    former: frozenset[str] = frozenset()
    """The checksums of files that it trained on earlier, or that the model it started from did."""
    own: bool = False
    """Whether the data is known to be the run's, whatever has become of its files."""
    cut_by: DataSettings | None = None
    """The settings that placed its strips."""
    splits_stacks: bool = False
    """Whether it may have pages of one stack on both sides, as runs of earlier releases do."""

    @property
    def learnt(self) -> frozenset[str]:
        return self.former.union((self.trained or {}).values())

    @property
    def unlisted(self) -> bool:
        """Without `held-out.txt`, any training file may have had a strip or pages held out."""
        return self.own and not self.held_out

    def within(self, checksums: Mapping[str, str]) -> "Split":
        """For the data with these files. Where other data merely has the same names, they say nothing."""
        if self.trained is None:
            applies = self.held_out <= checksums.keys()
        else:
            alike = [checksums[path] == each for path, each in self.trained.items() if path in checksums]
            applies = 2 * sum(alike) > len(alike)
        return self if self.own or applies else Split(former=self.learnt)


class Identity(NamedTuple):
    """What an image is known by."""

    path: str
    checksum: str
    """Of its file."""
    name: str
    """Its path, or what partners share."""
    content: str
    """A digest of its pixels."""


class Candidates(NamedTuple):
    """By image."""

    keys: np.ndarray
    """Their hashes give the order."""
    lots: np.ndarray
    """Their hashes decide what is held out."""
    units: np.ndarray
    """Equal for images that stay together."""
    given: np.ndarray
    """Set apart by the user."""
    kept: np.ndarray
    """Held out by the run so far."""
    seen: np.ndarray
    """Trained on by the run."""
    divided: np.ndarray
    """Of a file that the run has, or may have, on both sides."""

    @classmethod
    def of(
        cls, files: list[Identity], keys: list[str], given: np.ndarray, stacks: np.ndarray, earlier: Split
    ) -> "Candidates":
        paths, checksums, names, contents = map(list, zip(*files, strict=True))
        paths, learnt = list(map(listed, paths)), earlier.learnt
        couples, units = np.unique(names, return_inverse=True)[1], _first_copies(names, contents)
        kept = np.array([path in earlier.held_out for path in paths])
        named = ~kept if earlier.trained is None else np.array([path in earlier.trained for path in paths])
        renamed = ~any_of(np.array([each not in learnt for each in checksums]), couples)
        return cls(
            keys=np.array(keys, object),
            lots=np.array(names, object)[units],
            units=units,
            given=any_of(given, couples),
            kept=any_of(kept, couples) & ~any_of(named, couples),
            seen=any_of(named | renamed, units),
            divided=named & (kept | (earlier.unlisted & (~stacks | earlier.splits_stacks))),
        )

    def by_page(self, stacks: np.ndarray) -> "Candidates":
        """A run that has pages of a stack on both sides goes on with them as they are."""
        chosen, own = stacks & self.divided, np.arange(len(stacks))
        return self._replace(
            lots=np.where(chosen, self.keys, self.lots),
            units=np.where(chosen, len(own) + own, self.units),
            seen=self.seen & ~chosen,
        )

    def only(self, indices: np.ndarray) -> "Candidates":
        return Candidates(*(each[indices] for each in self))


def listed(path: str) -> str:
    """As in `held-out.txt`. macOS and archives change the Unicode form of names."""
    return unicodedata.normalize("NFC", path).encode(errors="backslashreplace").decode()


def hash_uniform(purpose: str, paths: list[str]) -> np.ndarray:
    """A number in [0, 1) for each."""
    keys = (f"{purpose} {listed(path)}".encode() for path in paths)
    return np.array([int.from_bytes(hashlib.sha256(key).digest()[:6], "big") for key in keys]) / 2**48


def any_of(chosen: np.ndarray, units: np.ndarray) -> np.ndarray:
    """For each image, whether one of its unit is chosen."""
    return np.isin(units, units[chosen])


def split(
    images: Candidates, labels: np.ndarray, groups: Groups, data: DataSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Indices to train on and to hold out, in a random but stable order."""
    holding = hash_uniform("hold out", images.lots.tolist())
    order = np.argsort(holding, kind="stable")
    values = {
        head.removeprefix(f"{DOMAIN}="): order[labels[order, group] == value]
        for head, target in zip(groups.heads, groups.each_target(), strict=True)
        for group, value in target.items()
    } or {"the data set": order}
    # With several groups, a share of one value would spoil a given split of the others.
    share = 0 if images.given.any() and len(groups.members) > 1 else data.held_out
    held = images.given | images.kept
    for members in values.values():
        if not images.given[members].any():
            unseen = members[~images.seen[members]]
            drawn = min((holding[unseen] < share).sum(), len(members) // 2)
            held[unseen[: _in_whole_units(drawn, images.units[unseen])]] = True
    held = any_of(held, images.units)

    sampling, sampled = hash_uniform("sample", images.keys.tolist()), np.zeros(len(held), bool)
    for name, members in values.items():  # by value, so that a rare one is not lost
        _require_both_sides(name, held[members], images.units[members], data)
        free = members[~held[members]]
        sampled[
            free[np.argsort(sampling[free], kind="stable")][: max(1, round(len(free) * data.sampled / 100))]
        ] = True

    def ordered(chosen: np.ndarray, by: np.ndarray) -> np.ndarray:
        found = np.lexsort((by, labels[:, 0])) if len(groups.members) == 1 else np.argsort(by)
        return found[chosen[found]]

    return ordered(sampled, sampling), ordered(held, hash_uniform("hold out", images.keys.tolist()))


def _first_copies(names: list[str], contents: list[str]) -> np.ndarray:
    """For each image, the index of the first one of its file or pair, or of the first copy of that."""
    wholes, firsts = defaultdict[str, str](str), dict[str, int]()
    for name, content in zip(names, contents, strict=True):
        wholes[name] += content
    return np.array([firsts.setdefault(wholes[name], index) for index, name in enumerate(names)])


def _in_whole_units(count: int, units: np.ndarray) -> int:
    """Rounded down to where a unit ends, but to no fewer than must be held out."""
    ends = np.flatnonzero(np.diff(units, append=-1)) + 1
    return max(ends[ends <= count].max(initial=0), ends[ends >= FEWEST_HELD_OUT].min(initial=len(units)))


def _require_both_sides(name: str, held: np.ndarray, units: np.ndarray, data: DataSettings) -> None:
    if held.all():
        if len(set(units)) < len(units):
            remedy = "A stack is held out whole, and so are the copies of an image."
        elif data.labels or data.mask_groups:
            remedy = "To leave it out, name only the other columns in --attributes."
        elif data.load_size:
            remedy = (
                "A held-out strip needs an image two crops long: raise --load_size or lower --image_size."
            )
        else:
            remedy = "For large images, train on crops with --load_size."
        raise UserError(
            f"'{name}' has {len(held)} readable image(s), which leaves none to train on after "
            f"{FEWEST_HELD_OUT} or more are held out. Add files, or leave it out. {remedy}"
        )
    if not held.any():
        strips = " Or keep the --load_size, --image_size and data.held_out that placed its strips."
        raise UserError(
            f"The model has trained on every image of '{name}', which leaves none to hold out. "
            f"Add images that it has not seen.{strips if data.load_size else ''}"
        )
