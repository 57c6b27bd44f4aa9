"""The page's widgets, and what each does. The result always follows the controls."""

import html
from typing import Any

from PIL import Image

from ganshift.inference.styles import asked_numbers
from ganshift.inference.web.workshop import AS_REFERENCE, KEEP, STYLES_SHOWN, Choices, Workshop, styles_beside
from ganshift.labels.groups import Group
from ganshift.misc.errors import UserError, import_extra

gr: Any = import_extra("gradio", "web")

INTRODUCTION = """# ganshift
Drop, paste or choose a picture, then pick a target and a style.
Drag the line to compare, and download the result."""
TYPICAL, RANDOM, FROM_REFERENCE = "The typical style", "A random style", "The reference"
LAST_STYLE = 10**9
# The uploads reach us unopened, since Gradio's own reader fails without saying why.
LIVE: dict[str, Any] = {
    "preprocess": False,
    "api_visibility": "private",
    "show_progress": "minimal",
    "trigger_mode": "always_last",
}

Upload = dict[str, Any] | None


class Page:
    def __init__(self, workshop: Workshop, examples: list[str]) -> None:
        self._workshop, self._factory = workshop, workshop.factory
        self._groups = self._factory.translator.groups.members
        asked, unset = workshop.settings.demo.target, 0 if len(self._groups) == 1 else KEEP
        target = self._factory.translator.groups.parse(asked) if asked else self._factory.usual_target
        self._factory.require_learnt(target)
        self._first_origin = RANDOM if asked_numbers(workshop.settings) else TYPICAL
        self._first_targets = [target.get(group, unset) for group in range(len(self._groups))]
        with gr.Blocks(title="ganshift", fill_width=True, analytics_enabled=False) as self.blocks:
            gr.Markdown(INTRODUCTION)
            with gr.Row():  # on a phone, the columns stand one below the other
                with gr.Column(scale=2, min_width=280):
                    self.photo, self.photo_notice = _upload("Picture", 240)
                    if examples:
                        self._offer(examples)
                    with gr.Accordion("Take the style from a reference", open=False):
                        self.reference, self.reference_notice = _upload("Reference", 160)
                with gr.Column(scale=3, min_width=280):
                    self._lay_out_result()
            self._connect()
            self._offer_route()

    def _offer(self, examples: list[str]) -> None:
        shown = gr.Examples(
            examples, self.photo, cache_examples=False, elem_id="examples", api_visibility="private"
        )
        shown.load_input_event.then(lambda: "", None, self.photo_notice, **LIVE)

    def _lay_out_result(self) -> None:
        self.result = gr.ImageSlider(
            label="Result", elem_id="result", interactive=False, buttons=["fullscreen"]
        )
        self.status = gr.HTML(_message("Add a picture first."), elem_id="status")
        with gr.Row():
            self.targets = [
                gr.Dropdown(self._menu(group), value=first, label=group.name, filterable=False, min_width=120)
                for group, first in zip(self._groups, self._first_targets, strict=True)
            ]
            self.strength = gr.Slider(
                0, 1, self._workshop.pipeline.strength, step=0.05, label="Strength", min_width=160
            )
        self.styles = gr.Gallery(
            label="Random styles",
            show_label=False,
            elem_id="styles",
            height="auto",
            columns=STYLES_SHOWN,
            allow_preview=False,
            interactive=False,
            buttons=[],
        )
        with gr.Row():
            self.earlier, self.more = (
                gr.Button(each, min_width=120) for each in ("Earlier styles", "More styles")
            )
        with gr.Row():
            self.origin = gr.Radio(
                [TYPICAL, RANDOM, FROM_REFERENCE], value=self._first_origin, label="Style from"
            )
            self.number = gr.Number(1, label="Random style", precision=0, min_width=120)
        self.download = gr.DownloadButton(
            "Download", variant="primary", interactive=False, elem_id="download"
        )

    def _menu(self, group: Group) -> list[tuple[str, int]]:
        """Only the classifier can tell what a reference shows."""
        if direction := self._factory.only_direction:
            return [(group.values[direction.target], direction.target)]
        return [
            *([("(as it is)", KEEP)] if len(self._groups) > 1 else []),
            *((value, at) for at, value in enumerate(group.values)),
            *([("(the reference's)", AS_REFERENCE)] if self._factory.classifier else []),
        ]

    def _connect(self) -> None:
        controls = [self.photo, self.reference, self.origin, self.number, self.strength, *self.targets]
        shown = [self.result, self.styles, self.download, self.status]
        changes = [each.change for each in controls]
        gr.on(changes, self._show, controls, shown, show_progress_on=self.result, **LIVE)
        self.photo.input(self._accept, self.photo, [self.photo, self.photo_notice], **LIVE)
        self.reference.input(
            self._accept_reference,
            [self.reference, self.number],
            [self.reference, self.reference_notice, self.origin],
            **LIVE,
        )
        style = [self.number, self.origin]
        self.styles.select(_pick, None, style, **LIVE)
        self.more.click(lambda at: (_page_of(at).stop, RANDOM), self.number, style, **LIVE)
        self.earlier.click(
            lambda at: (max(1, _page_of(at).start - STYLES_SHOWN), RANDOM), self.number, style, **LIVE
        )
        self.number.input(lambda: RANDOM, None, self.origin, **LIVE)
        self.blocks.unload(self._leave)

    def _offer_route(self) -> None:
        """`translate`, for programs. Its widgets are hidden, and only give the types of its arguments.

        Style 0 is the typical one.
        """

        def translate(*inputs: Any) -> Image.Image:
            try:
                return self._workshop.translate(*inputs)
            except UserError as error:  # Gradio shows a message as HTML
                raise gr.Error(html.escape(str(error)), print_exception=False) from error

        with gr.Row(visible=False):
            inputs = [
                *(gr.Image(type="filepath", image_mode=None) for _ in ("photo", "reference")),
                gr.Number(int(self._first_origin == RANDOM), precision=0, minimum=0, maximum=LAST_STYLE),
                gr.Slider(0, 1, self._workshop.pipeline.strength),
                *(
                    gr.Dropdown([KEEP, *range(len(group.values))], value=first)
                    for group, first in zip(self._groups, self._first_targets, strict=True)
                ),
            ]
            gr.Button().click(translate, inputs, gr.Image(format="png"), api_name="translate")

    def _show(self, request: gr.Request, *controls: Any) -> tuple[Any, ...]:
        try:
            choices = _choices(*controls)
            answer = self._workshop.answer(choices, request.session_hash)
        except UserError as error:
            return None, None, gr.update(value=None, interactive=False), _message(str(error))
        download = gr.update(value=str(answer.download), interactive=True)
        picked = styles_beside(choices.number).index(choices.number) if choices.number else None
        styles = gr.update(value=answer.styles, selected_index=picked)
        return (answer.before, answer.after), styles, download, _message(answer.caption)

    def _accept(self, upload: Upload) -> tuple[Any, str]:
        """The picture to show in its place, and a notice."""
        try:
            shown = upload and self._workshop.showable(upload["path"])
        except UserError as error:
            return None, _message(str(error), "alert")
        return shown if upload and shown != upload["path"] else gr.skip(), ""

    def _accept_reference(self, upload: Upload, number: float | None) -> tuple[Any, str, str]:
        shown, notice = self._accept(upload)
        otherwise = self._first_origin if number == 1 else RANDOM
        return shown, notice, FROM_REFERENCE if upload and not notice else otherwise

    def _leave(self, request: gr.Request) -> None:
        self._workshop.forget(request.session_hash)


def _upload(label: str, height: int) -> tuple[Any, Any]:
    """And the place for a notice about it."""
    picture = gr.Image(
        label=label,
        elem_id=label.lower(),
        type="filepath",
        image_mode=None,
        sources=["upload", "clipboard"],
        buttons=[],
        height=height,
    )
    return picture, gr.HTML(padding=False)


def _choices(
    photo: Upload, reference: Upload, origin: str, number: Any, strength: Any, *values: int
) -> Choices:
    if not photo:
        raise UserError("Add a picture first.")
    if origin == FROM_REFERENCE and not reference:
        raise UserError("Add a reference, or take another style.")
    if origin == RANDOM and number != _style_number(number):
        raise UserError(f"A random style is a whole number from 1 to {LAST_STYLE:,}.")
    if strength is None or not 0 <= strength <= 1:
        raise UserError("The strength is a number from 0 to 1.")
    used = reference["path"] if reference and origin == FROM_REFERENCE else None
    return Choices(photo["path"], used, int(number) if origin == RANDOM else None, strength, values)


def _style_number(typed: float | None) -> int:
    return min(max(1, int(typed or 1)), LAST_STYLE)


def _page_of(typed: float | None) -> range:
    return styles_beside(_style_number(typed))


def _pick(event: gr.SelectData) -> tuple[int, str]:
    return int(event.value["caption"].split()[-1]), RANDOM


def _message(text: str, role: str = "status") -> str:
    return f'<p role="{role}">{html.escape(text)}</p>'
