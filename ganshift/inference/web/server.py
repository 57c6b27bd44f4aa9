"""The HTTP routes, for this machine alone. No request leaves anything behind."""

import base64
import io
import logging
import signal
import socket
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from flask import Flask, Response, abort, jsonify, render_template, request
from PIL import Image
from pydantic import ValidationError
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge
from werkzeug.serving import BaseWSGIServer, make_server

from ganshift.inference.styles import asked_numbers
from ganshift.inference.web.service import LAST_STYLE, STYLES_SHOWN, Options, Service, Uploads
from ganshift.media.images import SUFFIXES, UnreadableImage
from ganshift.media.writing import FORMATS
from ganshift.misc.console import log
from ganshift.misc.errors import UserError, listing
from ganshift.runtime.spawn import STOP_SIGNALS

HOST, USUAL_PORTS = "127.0.0.1", range(7860, 7960)
MOST_BYTES = 50 * 2**20
TOO_LARGE = f"The limit for uploads is {MOST_BYTES >> 20} MB."
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def serve(service: Service, examples: Sequence[Image.Image]) -> None:
    """Until the process is stopped."""
    server = listen(service, examples)
    for number in STOP_SIGNALS:  # an exit that unwinds, so that uploads in the works are removed
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    log.info(f"The page is at http://{HOST}:{server.port} until you press Ctrl-C.")
    server.serve_forever()


def listen(service: Service, examples: Sequence[Image.Image]) -> BaseWSGIServer:
    logging.getLogger("werkzeug").setLevel(logging.WARNING)  # it would print a line for each request
    app, asked = _app(service, examples), service.settings.demo.port
    for port in [asked] if asked else USUAL_PORTS:
        # Left to bind by itself, Werkzeug would end the process over a port in use.
        with suppress(OSError), socket.create_server((HOST, port)) as bound:
            return make_server(HOST, port, app, threaded=True, fd=bound.fileno())
    raise UserError(f"Cannot listen on port {asked or USUAL_PORTS[0]}. Choose another --port.")


def _app(service: Service, examples: Sequence[Image.Image]) -> Flask:
    app = Flask(__name__, template_folder=".")
    # Any other name could be that of a website, pointed at this machine. The spare byte lets `_uploads`
    # tell a body in chunks that was cut off at the limit.
    app.config.update(TRUSTED_HOSTS=[HOST, "localhost"], MAX_CONTENT_LENGTH=MOST_BYTES + 1)
    turn = threading.Lock()  # one picture at a time, which bounds the memory

    @app.before_request
    def refuse_other_sites() -> None:
        if request.origin not in (None, f"{request.scheme}://{request.host}"):
            abort(403, "Pages of other sites may not call this server.")

    @app.after_request
    def confine(response: Response) -> Response:
        response.headers.update(HEADERS)
        return response

    @app.errorhandler(HTTPException)
    def explain_status(error: HTTPException) -> Response:
        text = TOO_LARGE if isinstance(error, RequestEntityTooLarge) else error.description
        return Response(f"{text}\n", error.code, error.get_headers(), mimetype="text/plain")

    @app.errorhandler(UserError)
    def explain_mistake(error: UserError) -> Response:
        if isinstance(error, UnreadableImage):  # its own message has the server's path
            error = UserError(f"Cannot use the {error.path.stem}: {error.reason}.")
        return Response(f"{error}\n", 400, mimetype="text/plain")

    @app.get("/targets")
    def targets() -> Response:
        return jsonify(service.target_names)

    @app.post("/translate")
    def translate() -> Response:
        options = _options()
        with _uploads() as uploads, turn:
            path = service.translate(uploads, options)
            return Response(path.read_bytes(), mimetype=Image.MIME[FORMATS[path.suffix].name])

    @app.get("/")
    def page() -> str:
        return render_template(
            "page.html",
            service=service,
            groups=service.factory.translator.groups.members,
            first_style=int(asked_numbers(service.settings) is not None),
            examples=list(map(_data_url, examples)),
            limits={"bytes": MOST_BYTES, "styles": STYLES_SHOWN, "last_style": LAST_STYLE},
        )

    @app.post("/page/inspect")
    def inspect() -> Response:
        with _uploads() as uploads, turn:
            picture, label = service.inspect(uploads.image)
        return jsonify(picture=_data_url(picture, "JPEG"), label=list(label.values()))

    @app.post("/page/preview")
    def preview() -> Response:
        options = _options()
        with _uploads() as uploads, turn:
            result, styles = service.preview(uploads, options)
        return jsonify(result=_data_url(result, "JPEG"), styles=[_data_url(each, "JPEG") for each in styles])

    return app


def _options() -> Options:
    try:
        return Options.model_validate(request.args.to_dict())
    except ValidationError as error:
        first, known = error.errors()[0], listing(list(Options.model_fields))
        reason = f"Choose from: {known}" if first["type"] == "extra_forbidden" else first["msg"]
        raise UserError(f"Cannot use the parameter '{first['loc'][0]}'. {reason.rstrip('.')}.") from error


@contextmanager
def _uploads() -> Iterator[Uploads]:
    """The body is the image, or a form of files. Of a file's name, only a known suffix is kept."""
    if request.mimetype == "multipart/form-data":
        files = {name: (each.filename or "", each.read()) for name, each in request.files.items()}
        if request.form:
            raise UserError("A form holds only files. Put the other parameters in the address, after a '?'.")
    else:
        files = {"image": ("", request.get_data())}
    if sum(len(data) for _, data in files.values()) > MOST_BYTES:
        abort(413)
    if "image" not in files or not files["image"][1] or files.keys() - Uploads._fields:
        raise UserError(f"Send an image file as the body, or a form of the files {listing(Uploads._fields)}.")
    with TemporaryDirectory(prefix="ganshift-") as folder:
        paths = {}
        for name, (given, data) in files.items():
            suffix = Path(given).suffix.lower()
            paths[name] = Path(folder, name + suffix if suffix in SUFFIXES else name)
            paths[name].write_bytes(data)
        yield Uploads(**paths)


def _data_url(picture: Image.Image, kind: str = "PNG") -> str:
    """JPEG is quicker, but has no transparency and no palette."""
    kind = kind if picture.mode in ("RGB", "L") else "PNG"
    picture.save(file := io.BytesIO(), kind, quality=92, compress_level=1)
    return f"data:{Image.MIME[kind]};base64,{base64.b64encode(file.getvalue()).decode()}"
