"""`--out result.jpg`: one result, in the file that the user names."""

from dataclasses import replace
from pathlib import Path

from ganshift.config import DemoSettings, OutputSettings
from ganshift.inference.outputs import ANIMATION, VIDEO, Original, Output, Outputs, output_suffix
from ganshift.inference.translator import Style
from ganshift.labels.groups import Groups
from ganshift.media import images, video
from ganshift.media.encoding import FORMATS, SIGNED
from ganshift.misc.errors import UserError, listing
from ganshift.misc.files import digest
from ganshift.storage.results import hold


def names_a_file(place: Path) -> bool:
    return place.suffix.lower() in images.SUFFIXES | video.SUFFIXES and not place.is_dir()


class LoneOutput(Outputs):
    """No folder's note says which model and seed made it, so its signature begins with them."""

    def __init__(
        self, path: Path, groups: Groups, styles: list[Style], origin: object, options: object
    ) -> None:
        super().__init__(path.parent, groups, styles, (origin, options))
        self.path, self._origin = path, SIGNED + digest(origin)

    def claim(self, sources: list[Path], demo: DemoSettings, output: OutputSettings) -> None:
        """Refuses a command with several results, or with one that this file cannot or may not hold."""
        path, suffix = self.path, self.path.suffix.lower()
        kind = output_suffix(sources[0])
        glides = demo.glide and kind in FORMATS
        if (count := len(sources) * (1 if glides else len(self.subfolders))) > 1:
            raise UserError(
                f"--out names one file, but this command makes {count} results. Name a folder, or give one "
                "input with one --target and one style."
            )
        fitting = [ANIMATION] if glides else [kind] if kind in (ANIMATION, VIDEO) else list(FORMATS)
        if suffix not in fitting:
            raise UserError(f"This result cannot be written as {suffix}. End --out in {listing(fitting)}.")
        asked = FORMATS.get(output_suffix(sources[0], demo.format))
        if "format" in demo.model_fields_set and suffix in FORMATS and asked is not FORMATS[suffix]:
            raise UserError(f"--format {demo.format} contradicts --out {path.name}. Drop --format.")
        hold(path.with_name(f".ganshift-{digest(path.name)}.lock"), path, shared=False)
        found = Output(path).found_signature()
        if found is not None and not found.startswith(self._origin) and not output.overwrite:
            raise UserError(
                f"{path} exists, and was not made by this model and seed. Choose another --out, or pass "
                "--overwrite to replace it."
            )

    def _output(self, name: str, style: object, original: Original) -> Output:
        return replace(super()._output(name, style, original), path=self.path, start=f"{self._origin} ")
