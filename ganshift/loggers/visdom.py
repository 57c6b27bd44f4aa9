"""Visdom, from a thread of its own, so that a slow or silent server never holds training up."""

import html
import logging
import re
import threading
from collections.abc import Sequence
from queue import SimpleQueue
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from ganshift.loggers.sink import Entry, RunInfo
from ganshift.media.images import read_image
from ganshift.misc.console import log
from ganshift.misc.errors import import_extra
from ganshift.settings.yaml_file import as_yaml

ANSWER_SECONDS = 5
CLOSING_SECONDS = 15


class Visdom:
    def __init__(self, run: RunInfo) -> None:
        self._run, self._library = run, import_extra("visdom", "visdom")
        logging.getLogger("visdom").setLevel(logging.ERROR)
        self._environment = re.sub(r"[^A-Za-z0-9]", "-", f"{run.folder.name}-{run.identity[:6]}")
        self._queue: SimpleQueue[Entry | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()
        log.info(f"Visdom:   {run.settings.log.visdom_url.rstrip('/')}/env/{self._environment}")

    def write(self, entry: Entry) -> None:
        if self._thread.is_alive():
            self._queue.put(entry)

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join(CLOSING_SECONDS)

    def _serve(self) -> None:
        try:
            client = self._connect()
            client.close(win=None)  # a resume draws its curves anew, without the steps that it repeats
            client.text(f"<pre>{html.escape(as_yaml(self._run.settings))}</pre>", win="settings")
            _draw(client, self._run.history)
            while True:
                waiting = [self._queue.get() for _ in range(max(1, self._queue.qsize()))]
                _draw(client, [entry for entry in waiting if entry])
                if None in waiting:
                    return
        except Exception as error:
            log.warning(
                f"Visdom at {self._run.settings.log.visdom_url} does not answer ({error}). Training goes "
                "on without it. Start it with 'python -m visdom.server'; a resume then draws the whole run."
            )

    def _connect(self) -> Any:
        class Client(self._library.Visdom):  # type: ignore[name-defined]
            def _handle_post(self, url: str, data: str | None = None) -> str:
                """The library's own has no time-out, and takes an error page for an answer."""
                answer = self.session.post(url, data=data, timeout=ANSWER_SECONDS)
                answer.raise_for_status()
                return answer.text

        url = self._run.settings.log.visdom_url
        parts = urlsplit(url if "//" in url else f"http://{url}")
        host = parts.netloc.removesuffix(f":{parts.port}")
        return Client(
            f"{parts.scheme}://{host}",
            port=parts.port or (443 if parts.scheme == "https" else 8097),
            base_url=parts.path.rstrip("/") or "/",
            env=self._environment,
            use_incoming_socket=False,
            raise_exceptions=True,
        )


def _draw(client: Any, entries: Sequence[Entry]) -> None:
    for name in sorted({name for entry in entries for name in entry.values}):
        steps, values = np.array(
            [(each.step, each.values[name]) for each in entries if name in each.values]
        ).T
        client.line(values, steps, win=name, update="append", opts={"title": name, "xlabel": "step"})
    if sheets := [entry.sheet for entry in entries if entry.sheet]:
        client.image(np.asarray(read_image(sheets[-1])).transpose(2, 0, 1), win="samples")
