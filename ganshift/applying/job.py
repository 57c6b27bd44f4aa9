"""One worker's share of `demo`'s files."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ganshift.applying import clips
from ganshift.applying.applier import Applier
from ganshift.applying.files import Inputs
from ganshift.applying.outputs import Output, Outputs, content_of
from ganshift.applying.sources import Source
from ganshift.misc.console import Progress
from ganshift.misc.images import UnreadableImage
from ganshift.models.translator import Style
from ganshift.showcase import StyleSheet


class Task(NamedTuple):
    stem: str
    missing: dict[int, Output]
    """By the index of the style."""
    on_sheet: bool


@dataclass
class Tally:
    written: int = 0
    already_done: int = 0
    skipped: list[str] = field(default_factory=list)


@dataclass
class Job:
    applier: Applier
    styles: list[Style]
    inputs: Inputs
    outputs: Outputs
    sheet: StyleSheet
    tally: Tally = field(default_factory=Tally)

    def run(self, stems: list[str], sheet_rows: int) -> Tally:
        with Progress("Translating", len(stems)) as progress:
            for batch in self.applier.batches(self._stills(progress.track(stems), sheet_rows)):
                tasks, sources = zip(*batch, strict=True)
                vectors = [self.applier.vectors(source, self.styles) for source in sources]
                for index, style, result in self.applier.apply(sources, vectors):
                    task, source = tasks[index], sources[index]
                    if style in task.missing:
                        task.missing[style].write(source.made_whole(result.picture))
                        self.tally.written += 1
                    if task.on_sheet:
                        self.sheet.add(task.stem, task.stem, source.picture, result)
        return self.tally

    def _stills(self, stems: Iterator[str], sheet_rows: int) -> Iterator[tuple[Task, Source]]:
        """What must go through a batch, for its outputs or for the sheet. Clips are done on the way."""
        for stem in stems:
            try:
                found = self._begin(stem, self.inputs.files[stem], on_sheet=sheet_rows > 0)
            except UnreadableImage as error:
                self.tally.skipped.append(f"{error.path}: {error.reason}")
                continue
            sheet_rows -= 1
            if found:
                yield found

    def _begin(self, stem: str, path: Path, on_sheet: bool) -> tuple[Task, Source] | None:
        demo, suffix = self.inputs.demo, clips.output_suffix(path)
        content = content_of([path, *(mask for mask, _ in self.inputs.masks.get(path, ()))])
        gliding = demo.glide and suffix == ".png"
        outputs = [self.outputs.glide(stem, content)] if gliding else self.outputs.each(stem, suffix, content)
        missing = {index: output for index, output in enumerate(outputs) if not output.is_done()}
        self.tally.already_done += len(outputs) - len(missing)
        if not missing and not on_sheet:
            return None
        if suffix != ".png" and demo.mask:
            raise UnreadableImage(path, "--sem_demo serves only still images")
        source = self.inputs.read(path) if suffix == ".png" else clips.first_frame(path)
        if excess := self.applier.excess(source):
            raise UnreadableImage(path, excess)
        if suffix == ".png" and not gliding:
            return Task(stem, missing, on_sheet), source
        for index, output in missing.items():
            if gliding:
                clips.glide(source, output, self.styles, self.applier)
            else:
                clips.translate_clip(path, output, self.styles[index], self.applier, demo.crop_face)
            self.tally.written += 1
        return (Task(stem, {}, on_sheet), source) if on_sheet else None
