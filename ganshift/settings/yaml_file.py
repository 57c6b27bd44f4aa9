"""The one YAML reader."""

import re
from pathlib import Path
from typing import Any

import yaml

from ganshift.config import Settings, nest
from ganshift.misc.errors import UserError
from ganshift.misc.text_file import read_text

KEPT_RESOLVERS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")
# Neither doubled, nor at a line's end, nor the start of a character's number.
LONE_BACKSLASH = r"(?<!\\)\\(?!\\|$|x[\dA-Fa-f]{2}|u[\dA-Fa-f]{4}|U[\dA-Fa-f]{8})"
# Hard spaces that stand where YAML needs plain ones. Within a name they stay.
LAYOUT_SPACES = r"(?m)(?:^|(?<=[\s:,\[{-]))\xa0+|\xa0+(?=[\s#\]}]|$)"
MOST_MEGABYTES, MOST_DEPTH, MOST_VALUES = 1, 20, 20_000
# YAML 1.2's forms, for values that have no type to read them.
WHOLE, DECIMAL = r"[-+]?\d+(_\d+)*", r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
TRUTHS = {"true": True, "false": False}


class Bare(str):
    """Text that stood without quotes, and so may be a number or a truth value."""


def typed(value: Any) -> Any:
    """With the bare numbers and truth values in it read."""
    if isinstance(value, dict):
        return {str(name): typed(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(typed, value))
    if not isinstance(value, Bare):
        return value
    if re.fullmatch(DECIMAL, value) or re.fullmatch(WHOLE, value):
        return int(value) if re.fullmatch(WHOLE, value) else float(value)
    return TRUTHS.get(value.lower(), str(value))


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the settings' types to read: YAML 1.1 guesses wrongly at
    `no`, `1e-4`, `010` and `2024-01-02`."""

    yaml_implicit_resolvers = {  # noqa: RUF012 - PyYAML's own class attribute
        first: [(tag, pattern) for tag, pattern in resolvers if tag in KEPT_RESOLVERS]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth, self._values = 0, 0
        self._sizes: dict[int, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        """Counts values as they will be when aliases are expanded."""
        mark, before = self.peek_event().start_mark, self._values
        is_alias = self.check_event(yaml.AliasEvent)
        self._depth += 1
        if self._depth > MOST_DEPTH:
            raise _yaml_error(f"it is nested more than {MOST_DEPTH} deep", mark)
        node = super().compose_node(parent, index)
        self._depth -= 1
        # An alias inside its own anchor has no size yet, and no end.
        self._values += self._sizes.get(id(node), MOST_VALUES) if is_alias else 1
        self._sizes.setdefault(id(node), self._values - before)
        if self._values > MOST_VALUES:
            raise _yaml_error(f"with its aliases expanded, it has more than {MOST_VALUES:,} values", mark)
        return node

    def construct_scalar(self, node: Any) -> Any:
        text = super().construct_scalar(node)
        return text if getattr(node, "style", None) else Bare(text)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise _yaml_error(f"the key '{key.value}' stands twice", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def scan_flow_scalar(self, style: str) -> yaml.ScalarToken:
        """In `"data\\new"` nobody means a line break."""
        path = re.match(r'"([^"\n]*)"', self.prefix(4096)) if style == '"' else None
        if not path or not re.search(LONE_BACKSLASH, path[1]):
            return super().scan_flow_scalar(style)
        start = self.get_mark()
        self.forward(path.end())
        return yaml.ScalarToken(path[1], False, start, self.get_mark(), style)


class _Dumper(yaml.SafeDumper):
    """Quotes all text that `typed` would take for something else."""

    # `_Loader` takes short escapes, such as that of a tab, for Windows paths.
    ESCAPE_REPLACEMENTS = {"\\": "\\"}  # type: ignore[misc]  # noqa: RUF012

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, '"' if "\xa0" in value else style)


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(f"^({DECIMAL}|{WHOLE})$"), list("-+.0123456789")
)
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:bool", re.compile("^(true|false)$", re.IGNORECASE), list("tTfF")
)


def _yaml_error(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def parse_yaml(text: str, source: str) -> Any:
    """A tab, which YAML forbids as indentation, counts as one level. Web pages add hard spaces."""
    text = re.sub(LAYOUT_SPACES, lambda spaces: " " * len(spaces[0]), text)
    level = min(map(len, re.findall(r"^ +(?=\w)", text, re.MULTILINE)), default=2)
    try:
        return yaml.load(text.expandtabs(level), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, (error.context, error.problem)))
        hint = " Indent with tabs or with spaces, not both." if "\t" in text else ""
        raise UserError(f"{source}{line}: not valid YAML: {problem}.{hint}") from error
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError) as error:  # such as `!!int x`
        raise UserError(
            f"{source} cannot be read as YAML ({error}). Save it as plain text in UTF-8."
        ) from error


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path, "settings file", MOST_MEGABYTES), str(path))


def to_yaml(tree: Any) -> str:
    text = yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10**6)
    return text.replace("\xa0", "\\xA0")


def as_yaml(settings: Settings) -> str:
    return to_yaml(nest(settings.flat()))
