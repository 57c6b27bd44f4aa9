"""Labels: an image has one value in each group, and each (group, value) pair has a head."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ganshift.misc.errors import UserError, did_you_mean, listing

Target = dict[int, int]
"""Group index to value index. Groups that are not named stay as they are."""


NO_YES = ("no", "yes")
DOMAIN = "domain"
MOST_HEADS = 2000


class Nickname(NamedTuple):
    column: str
    values: tuple[str, str] = NO_YES
    """What the column's no and yes are called."""


NICKNAMES = {
    "gender": Nickname("Male", ("female", "male")),
    "eyeglasses": Nickname("Eyeglasses"),
    "hat": Nickname("Wearing_Hat"),
    "bangs": Nickname("Bangs"),
    "hair": Nickname("Bald", ("yes", "no")),
    "earrings": Nickname("Wearing_Earrings"),
}
"""SMILE's names for six of CelebA's columns."""
USUALLY_MATCHED = ("gender", "Young")
"""Nearly every attribute of a face goes with these, and no edit of another one should change them."""


def same_group(first: str, second: str) -> bool:
    """In any letter case, and by nickname or by column."""
    columns = (NICKNAMES.get(folded(name), Nickname(name)).column for name in (first, second))
    return len(set(map(folded, columns))) == 1


@dataclass(frozen=True)
class Group:
    name: str
    values: tuple[str, ...]

    def other_spellings(self, value: str) -> list[str]:
        """`hat` is `hat=yes`. `Male=yes` is `gender=male`, and the reverse."""
        spellings = [self.name] if value == "yes" else []
        for nickname, (column, values) in NICKNAMES.items():
            for plain, nicked in zip(NO_YES, values, strict=True):
                both = [f"{column}={plain}", f"{nickname}={nicked}"]
                spellings += both if f"{self.name}={value}" in both else []
        return spellings


@dataclass(frozen=True)
class Groups:
    members: tuple[Group, ...]

    def __post_init__(self) -> None:
        if sum(self.sizes) > MOST_HEADS:
            raise UserError(f"The groups have {sum(self.sizes)} values in all; the limit is {MOST_HEADS}.")

    @classmethod
    def of(cls, values_by_name: Mapping[str, Sequence[str]]) -> "Groups":
        for values in values_by_name.values():
            if (
                len(values) < 2
                or len(set(values)) < len(values)
                or not all(isinstance(each, str) for each in values)
            ):
                raise UserError(f"A group needs two or more values with different names, not {values}.")
        return cls(tuple(Group(name, tuple(values)) for name, values in values_by_name.items()))

    def as_dict(self) -> dict[str, list[str]]:
        return {group.name: list(group.values) for group in self.members}

    @property
    def sizes(self) -> list[int]:
        return [len(group.values) for group in self.members]

    @property
    def heads(self) -> list[str]:
        return [f"{group.name}={value}" for group in self.members for value in group.values]

    @property
    def names(self) -> list[str]:
        return [self.name(target) for target in self.each_target()]

    @property
    def are_attributes(self) -> bool:
        """And not just the domains' folders."""
        return list(self.as_dict()) != [DOMAIN]

    @property
    def is_lettered(self) -> bool:
        """Whether its domains are `A`, `B` and so on, as in CycleGAN's layout."""
        return all(len(each) == 1 and each.isupper() for each in self.as_dict().get(DOMAIN, [""]))

    def renamed(self, names: Sequence[str]) -> "Groups":
        """With `names` for lettered domains. Domains may have them already."""
        domains = self.as_dict().get(DOMAIN, [])
        if not names or list(names) == domains:
            return self
        if not self.is_lettered:
            raise UserError(
                f"--names is for folders such as trainA and trainB, and these labels have names already: "
                f"{listing(self.names)}. Drop it, or rename the folders."
            )
        if not len(names) == len(set(map(folded, names))) == len(domains):
            raise UserError(
                f"--names needs a different name for each of {listing(domains)}, not {listing(names)}."
            )
        return Groups.of(self.as_dict() | {DOMAIN: names})

    def each_target(self) -> list[Target]:
        return [{group: value} for group, size in enumerate(self.sizes) for value in range(size)]

    def name(self, target: Target) -> str:
        """`boot` where there is one group, else `hat=yes,bangs=no`."""
        named = [(self.members[group], value) for group, value in sorted(target.items())]
        if len(self.members) == 1:
            return named[0][0].values[named[0][1]]
        return ",".join(f"{group.name}={group.values[value]}" for group, value in named) or "all"

    def index(self, name: str) -> int:
        for same in (str.__eq__, same_group):
            for index, group in enumerate(self.members):
                if same(name, group.name):
                    return index
        names = [group.name for group in self.members]
        raise UserError(
            f"Unknown group '{name}'. Choose from: {listing(names, 40)}.{did_you_mean(name, names)}"
        )

    def find(self, text: str) -> Target | None:
        """The one value that `text` names, with or without its group."""
        for spell in (str, folded):  # an exact match wins over one in another letter case
            matches = [
                {index: value_index}
                for index, group in enumerate(self.members)
                for value_index, value in enumerate(group.values)
                if spell(text) in map(spell, (value, f"{group.name}={value}", *group.other_spellings(value)))
            ]
            if len(matches) == 1:
                return matches[0]
        return None

    def parse(self, text: str) -> Target:
        """The inverse of `name`, in any letter case."""
        if not self.members:
            raise UserError("This model has no editor, and so no targets. Drop --target.")
        if whole := self.find(text):  # a folder's name may hold a comma
            return whole
        target: Target = {}
        for part in text.split(","):
            found = self.find(part)
            if found is None:
                hint = did_you_mean(part, self.names)
                raise UserError(f"Unknown target '{part}'. Choose from: {listing(self.names, 40)}.{hint}")
            if found.keys() & target.keys():
                raise UserError(f"The target '{text}' names two values of one group. Give one.")
            target |= found
        return target


def folded(text: str) -> str:
    return "=".join(map(str.strip, unicodedata.normalize("NFC", text).casefold().split("=")))


class Direction(NamedTuple):
    """Value indices of the only group."""

    source: int
    target: int


def parse_direction(text: str | None, groups: Groups) -> Direction | None:
    """`horse:zebra`, or `AtoB` with the domains lettered in order."""
    if text is None:
        return None
    if len(groups.members) != 1:
        raise UserError("--direction needs data with one group of labels, such as a folder for each domain.")
    # A name may hold a colon itself, so each one is tried.
    halves = [(text[: colon.start()], text[colon.end() :]) for colon in re.finditer(":", text)]
    readings = [[found[0] for half in pair if (found := groups.find(half))] for pair in halves]
    if letters := re.fullmatch(r"([a-z])(?:to|2|:)([a-z])", text.strip().lower()):
        readings.append([_by_letter(each, groups) for each in letters.groups()])
    for values in readings:
        if len(set(values)) == 2 and max(values) < groups.sizes[0]:
            return Direction(*values)
    advice = " --names gives them other names." if groups.is_lettered else ""
    raise UserError(
        f"--direction takes two different domains, such as {':'.join(groups.names[:2])} or AtoB, "
        f"not '{text}'. The domains are: {listing(groups.names, 40)}.{advice}"
    )


def _by_letter(letter: str, groups: Groups) -> int:
    named = groups.find(letter)
    return named[0] if named else ord(letter) - ord("a")
