"""One worker's share of `demo`'s files."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from ganshift.inference import clips
from ganshift.inference.applier import Applier
from ganshift.inference.inputs import Inputs
from ganshift.inference.outputs import Original, Output, Outputs, content_of, output_suffix
from ganshift.inference.sources import Source
from ganshift.inference.stacks import Stack
from ganshift.inference.style_sheets import StyleSheet
from ganshift.inference.translator import Style
from ganshift.media.encoding import FORMATS, JPEG, Format, Metadata, read_metadata
from ganshift.media.images import UnreadableImage
from ganshift.misc.console import Progress, log, short_path
from ganshift.misc.errors import listing

LONGEST_NAME = 255


class Plan(NamedTuple):
    outputs: list[Output]
    is_still: bool
    stack: Stack | None = None


class Task(NamedTuple):
    stem: str
    missing: dict[int, Output]
    """By the index of the style."""
    on_sheet: bool
    metadata: Metadata = Metadata()


@dataclass
class Tally:
    written: int = 0
    already_done: int = 0
    replaced: int = 0
    skipped: list[str] = field(default_factory=list)


@dataclass
class Job:
    applier: Applier
    styles: list[Style]
    inputs: Inputs
    outputs: Outputs
    sheet: StyleSheet
    replaces_any: bool
    tally: Tally = field(default_factory=Tally)
    _plans: dict[str, Plan] = field(default_factory=dict)

    def in_the_way(self, stems: list[str]) -> list[Path]:
        """The outputs that hold the results of other inputs."""
        with Progress("Checking", len(stems)) as progress:
            for stem in progress.track(stems):
                with suppress(UnreadableImage):  # `run` reports it
                    self._plans[stem] = self._plan(stem)
        outputs = (output for plan in self._plans.values() for output in plan.outputs)
        return [output.path for output in outputs if output.holds_another_inputs_result()]

    def run(self, stems: list[str], sheet_rows: int) -> Tally:
        vectors = [style.vector for style in self.styles]
        with Progress("Translating", len(stems)) as progress:
            for batch in self.applier.batches(self._stills(progress.track(stems), sheet_rows)):
                tasks, sources = zip(*batch, strict=True)
                for index, style, result in self.applier.apply(sources, vectors):
                    task, source = tasks[index], sources[index]
                    if style in task.missing:
                        task.missing[style].write(source.made_whole(result.picture), task.metadata)
                        self.tally.written += 1
                    if task.on_sheet:
                        self.sheet.add(task.stem, task.stem, source.picture, result)
        return self.tally

    def _stills(self, stems: Iterator[str], sheet_rows: int) -> Iterator[tuple[Task, Source]]:
        """What must go through a batch, for its outputs or for the sheet. Animations are made on the way."""
        for stem in stems:
            try:
                found = self._prepare(stem, self.inputs.files[stem], on_sheet=sheet_rows > 0)
            except UnreadableImage as error:
                self.tally.skipped.append(f"{error.path}: {error.reason}")
                continue
            sheet_rows -= 1
            if found:
                yield found

    def _plan(self, stem: str) -> Plan:
        demo, path = self.inputs.demo, self.inputs.files[stem]
        original = Original(path, content_of([path, *(mask for mask, _ in self.inputs.masks.get(path, ()))]))
        suffix = output_suffix(path, demo.format)
        is_still = suffix in FORMATS
        if is_still and demo.input and not (stack := Stack(path, self.applier)).is_one_picture:
            plan = Plan(self._outputs_of_stack(stem, stack, suffix, original), is_still, stack)
        elif self.applier.translator.arch.formats:
            raise UnreadableImage(path, "a model of deep images takes no GIF or video")
        elif demo.glide and is_still:
            plan = Plan([self.outputs.glide(stem, original)], is_still)
        else:
            plan = Plan(self.outputs.each(stem, [suffix] * len(self.styles), original), is_still)
        if any(len(os.fsencode(output.path.name)) > LONGEST_NAME for output in plan.outputs):
            raise UnreadableImage(path, "its output's name would be too long")
        return plan

    def _prepare(self, stem: str, path: Path, on_sheet: bool) -> tuple[Task, Source] | None:
        outputs, is_still, stack = self._plans.pop(stem) if stem in self._plans else self._plan(stem)
        demo, missing = self.inputs.demo, self._missing(outputs, path)
        if not missing and not on_sheet:
            return None
        if stack:
            self._translate_stack(stem, stack, missing, on_sheet)
            return None
        if demo.mask and not is_still:
            raise UnreadableImage(path, "--sem_demo serves only still images")
        source = self.inputs.read(path) if is_still else clips.first_frame(path)
        if excess := self.applier.excess(source):
            raise UnreadableImage(path, excess)
        if is_still and not demo.glide:
            for name in {output.path.suffix.lower() for output in missing.values()}:
                _check_format(path, source.whole, FORMATS[name])
            return Task(stem, missing, on_sheet, read_metadata(path)), source
        for index, output in missing.items():
            if is_still:
                clips.glide(source, output, self.styles, self.applier)
            else:
                clips.translate_clip(path, output, self.styles[index], self.applier, demo.crop_face)
            self.tally.written += 1
        return (Task(stem, {}, on_sheet), source) if on_sheet else None

    def _outputs_of_stack(self, stem: str, stack: Stack, suffix: str, original: Original) -> list[Output]:
        demo, path, able = self.inputs.demo, stack.path, list(map(stack.suffixes, self.styles))
        if demo.mask or demo.glide or demo.crop_face:
            raise UnreadableImage(
                path, "it has several pages, which --sem_demo, --glide and --crop_face cannot take"
            )
        suffixes = [suffix if each is None or suffix in each else each[0] for each in able]
        outputs = self.outputs.each(stem, suffixes, original)
        for output, fitting in zip(outputs, able, strict=True):
            if fitting and (demo.format in ("jpg", "webp") or output.path.suffix.lower() not in fitting):
                raise UnreadableImage(path, f"only {listing(fitting)} can hold its result")
        return outputs

    def _translate_stack(self, stem: str, stack: Stack, missing: dict[int, Output], on_sheet: bool) -> None:
        first, metadata = stack.load([style.target for style in self.styles]), read_metadata(stack.path)
        for index, style in enumerate(self.styles):
            if index in missing or on_sheet:
                result = stack.translate(style, missing.get(index), metadata)
            if index in missing:
                self.tally.written += 1
            if on_sheet:
                self.sheet.add(stem, stem, first.picture, result)

    def _missing(self, outputs: list[Output], source: Path) -> dict[int, Output]:
        found = [output.found_signature() for output in outputs]
        if "" in found and not self.replaces_any:
            foreign = outputs[found.index("")].path
            raise UnreadableImage(
                source, f"ganshift did not write {foreign}, and needs --overwrite to replace it"
            )
        missing = {at: output for at, output in enumerate(outputs) if found[at] != output.signature}
        self.tally.already_done += len(outputs) - len(missing)
        self.tally.replaced += sum(found[at] is not None for at in missing)
        return missing


def _check_format(path: Path, picture: Image.Image, kind: Format) -> None:
    if max(picture.size) > kind.longest_side:
        raise UnreadableImage(
            path, f"{kind.name} holds at most {kind.longest_side:,} px a side; use --format png"
        )
    if kind is JPEG and picture.mode == "RGBA" and picture.getchannel("A").getextrema() != (255, 255):
        log.warning(f"JPEG has no transparency, so the result of {short_path(path)} is laid on white.")
