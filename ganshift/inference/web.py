"""The demo page, for this machine alone."""

import html
import os
import shutil
import signal
import sys
import tempfile
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image

from ganshift.config import Settings
from ganshift.datasets import builtin
from ganshift.inference.applier import Applier
from ganshift.inference.sources import read_photo
from ganshift.inference.styles import Reference, StyleFactory
from ganshift.labels.groups import Group
from ganshift.media.images import find_images
from ganshift.misc.console import log
from ganshift.misc.errors import UserError, import_extra
from ganshift.misc.files import cache_folder
from ganshift.runtime.signals import STOP_SIGNALS
from ganshift.storage.model_file import Model

HOST = "127.0.0.1"
MOST_UPLOAD_MB, EXAMPLES = 50, 6
KEEP = -1
SWEEP_SECONDS = 3600
FILL_FRAMES = ".image-frame { width: 100%; height: 100% } .image-frame img { object-fit: contain !important }"


@dataclass(frozen=True)
class Page:
    applier: Applier
    settings: Settings

    def translate(
        self, photo: str | None, reference: str | None, number: int | None, strength: float, *values: int
    ) -> Image.Image:
        """`values` holds a value's index, or `KEEP`, for each group."""
        if not photo:
            raise UserError("Add a picture first.")
        applier, arch = replace(self.applier, strength=strength), self.applier.translator.arch
        target = {group: value for group, value in enumerate(values) if value != KEEP}
        if values and not target and not reference:
            raise UserError("Choose a target, or add a reference.")
        source, *others = (
            read_photo(Path(path), arch.classes, self.settings.demo.crop_face)
            for path in (photo, reference)
            if path
        )
        if excess := applier.excess(source):
            raise UserError(f"The picture is too large: {excess}.")
        styles = StyleFactory(applier, self.settings.train.seed).styles(
            arch.groups.name(target) if target else None,
            [Reference("reference", each) for each in others] or None,
            {},
            range(number or 1, (number or 1) + 1),
        )
        ((_, _, result),) = applier.apply([source], [applier.vectors(source, styles)])
        return source.made_whole(result.picture)


def serve(model: Model, applier: Applier, settings: Settings) -> None:
    """Until the process is stopped."""
    if applier.translator.arch.needs_given_masks:
        raise UserError("The page takes plain photos, and this model has no segmenter. Add one with --parts.")
    with tempfile.TemporaryDirectory(prefix="ganshift-") as uploads:
        # Gradio serves what lies in its temporary folder, so it gets one that holds nothing else.
        os.environ.update(GRADIO_ANALYTICS_ENABLED="False", GRADIO_TEMP_DIR=uploads)
        os.environ.update(GRADIO_EXAMPLES_CACHE=uploads, GRADIO_ALLOWED_PATHS="")
        gradio = import_extra("gradio", "web")
        blocks = _lay_out(gradio, Page(applier, settings), _examples(model, settings, Path(uploads)))
        try:
            _, address, _ = blocks.launch(
                server_name=HOST,
                server_port=settings.demo.port,
                share=False,
                ssr_mode=False,
                mcp_server=False,
                quiet=True,
                prevent_thread_lock=True,
                max_file_size=f"{MOST_UPLOAD_MB}mb",
                enable_monitoring=False,
                footer_links=[],
                css=FILL_FRAMES,
                theme=gradio.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
            )
        except OSError as error:
            raise UserError(
                f"Cannot listen on port {settings.demo.port or 7860}. Choose another --port."
            ) from error
        log.info(f"The page is at {address} until you press Ctrl-C.")
        for number in STOP_SIGNALS:  # an exit that unwinds, so that the uploads are removed
            signal.signal(number, lambda received, _: sys.exit(128 + received))
        try:
            threading.Event().wait()
        finally:
            blocks.close(verbose=False)


def _lay_out(gradio: Any, page: Page, examples: list[str]) -> Any:
    groups, applier = page.applier.translator.groups.members, page.applier

    def translate(*inputs: Any) -> Image.Image:
        try:
            return page.translate(*inputs)
        except UserError as error:  # Gradio shows a message as HTML
            raise gradio.Error(html.escape(str(error)), print_exception=False) from error

    def upload(label: str, name: str) -> Any:
        """Hands the file over as it is, for ganshift's own reader."""
        return gradio.Image(
            label=label,
            elem_id=name,
            type="filepath",
            image_mode=None,
            sources=["upload", "clipboard"],
            height=280,
        )

    with gradio.Blocks(
        title="ganshift", analytics_enabled=False, delete_cache=(SWEEP_SECONDS,) * 2
    ) as blocks:
        with gradio.Row():
            photo, reference = upload("Picture", "picture"), upload("Reference (optional)", "reference")
            result = gradio.Image(
                label="Result",
                elem_id="result",
                format="png",
                interactive=False,
                buttons=["download"],
                height=280,
            )
        with gradio.Row():
            choices = [
                gradio.Dropdown(
                    _choices(group, alone=len(groups) == 1),
                    label=group.name,
                    **({"value": applier.usual_target[0]} if applier.usual_target else {}),
                )
                for group in groups
            ]
            number = gradio.Number(1, label="Random style", precision=0, minimum=1, maximum=10**9)
            strength = gradio.Slider(
                0, 1, applier.strength, step=0.05, label="Strength", interactive=applier.can_weaken
            )
        with gradio.Row():
            go, roll = gradio.Button("Translate", variant="primary"), gradio.Button("New style")
        if len(groups) == 1 and applier.classifier:
            reference.upload(lambda: KEEP, None, choices[0])
        gradio.Examples(examples, photo, cache_examples=False)
        inputs = [photo, reference, number, strength, *choices]
        gradio.on([go.click, strength.release], translate, inputs, result, api_name="translate")
        roll.click(lambda last: ((last or 0) + 1, None), number, [number, reference]).then(
            translate, inputs, result
        )
    return blocks


def _choices(group: Group, alone: bool) -> list[tuple[str, int]]:
    values = [(value, at) for at, value in enumerate(group.values)]
    return [*values, ("(the reference's)", KEEP)] if alone else [("(as it is)", KEEP), *values]


def _examples(model: Model, settings: Settings, uploads: Path) -> list[str]:
    """Of the model's own built-in set, or else of the one that is grey or in colour as it is."""
    name = model.data.builtin or ("shoes" if model.data.channels == 1 else "portraits")
    root = builtin.places(name, cache_folder(settings.run.cache_dir))["data.root"]
    paths = find_images(root)
    chosen = paths[:: len(paths) // EXAMPLES][:EXAMPLES]
    return [str(shutil.copy(root / path, uploads / f"example-{at}.png")) for at, path in enumerate(chosen)]
