"""The demo page, for this machine alone."""

import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ganshift.config import Settings
from ganshift.datasets.unpacking import builtin_places
from ganshift.inference.pipeline import Pipeline
from ganshift.inference.styles import StyleFactory
from ganshift.inference.web.workshop import Workshop
from ganshift.media.images import find_images
from ganshift.misc.console import log
from ganshift.misc.errors import UserError
from ganshift.misc.files import cache_folder
from ganshift.runtime.spawn import STOP_SIGNALS
from ganshift.storage.model_file import Model

HOST = "127.0.0.1"
MOST_UPLOAD_MB, EXAMPLES = 50, 6
HERE = Path(__file__).parent


def serve(model: Model, pipeline: Pipeline, factory: StyleFactory, settings: Settings) -> None:
    """Until the process is stopped."""
    with serving(model, pipeline, factory, settings) as address:
        log.info(f"The page is at {address} until you press Ctrl-C.")
        for number in STOP_SIGNALS:  # an exit that unwinds, so that the uploads are removed
            signal.signal(number, lambda received, _: sys.exit(128 + received))
        threading.Event().wait()


@contextmanager
def serving(model: Model, pipeline: Pipeline, factory: StyleFactory, settings: Settings) -> Iterator[str]:
    """Gives the page's address."""
    if model.arch.needs_given_masks:
        raise UserError("The page takes plain photos, and this model has no segmenter. Add one with --parts.")
    with tempfile.TemporaryDirectory(prefix="ganshift-") as uploads:
        # Gradio serves what lies in its temporary folder, so it gets one that holds nothing else.
        os.environ.update(GRADIO_ANALYTICS_ENABLED="False", GRADIO_TEMP_DIR=uploads)
        os.environ.update(GRADIO_EXAMPLES_CACHE=uploads, GRADIO_ALLOWED_PATHS="")
        from ganshift.inference.web.page import Page, gr  # Gradio reads those variables when it is imported

        workshop = Workshop(pipeline, factory, settings, Path(uploads))
        blocks = Page(workshop, _examples(model, settings, Path(uploads))).blocks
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
                css_paths=HERE / "page.css",
                head=f"<script>{(HERE / 'page.js').read_text()}</script>",
                theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
            )
        except OSError as error:
            raise UserError(
                f"Cannot listen on port {settings.demo.port or 7860}. Choose another --port."
            ) from error
        try:
            yield address
        finally:
            blocks.close(verbose=False)


def _examples(model: Model, settings: Settings, uploads: Path) -> list[str]:
    """Of the model's own built-in set, or else of the one that is grey or in colour as it is."""
    if model.arch.formats:  # they are no pictures of its kind
        return []
    name = model.data.builtin or ("shoes" if model.data.channels == 1 else "portraits")
    root = builtin_places(name, cache_folder(settings.run.cache_dir))["data.root"]
    paths = find_images(root)
    chosen = paths[:: len(paths) // EXAMPLES][:EXAMPLES]
    return [str(shutil.copy(root / path, uploads / f"example-{at}.png")) for at, path in enumerate(chosen, 1)]
