"""A batch's first samples as HTML. A batch does not know its graph, so its values must tell."""

import base64
import html
import io
from typing import Any

from batonpipe_executor.errors import printable

from . import cards, layout
from .normalization import Levels
from .outputs import Shown
from .roles import Role
from .text import TextWriter

_SAMPLES, _SIZE, _LONGEST = 8, 128, 120
_FIGURE = "display:inline-block;vertical-align:top;margin:4px;font-size:11px;overflow-wrap:anywhere"


def as_html(batch: Any) -> str:
    levels = Levels(white=255.0 if batch.dtype.name == "UINT8" else None)
    shown, writer = Shown.of(batch, _SAMPLES, Role(), levels), TextWriter()
    figures = []
    for panels, lines in cards.joined([shown], _SIZE):
        picture, width = "", 2 * _SIZE
        if panels:
            strip, data = layout.strip(panels, writer), io.BytesIO()
            strip.save(data, "JPEG", quality=90)
            source = f"data:image/jpeg;base64,{base64.b64encode(data.getvalue()).decode()}"
            picture, width = f'<img alt="" src="{source}"><br>', max(strip.width, _SIZE)
        caption = "<br>".join(map(_text, lines))
        figures.append(f'<div style="{_FIGURE};max-width:{width}px">{picture}{caption}</div>')
    first = f"the first {_SAMPLES}, " * (len(batch) > _SAMPLES)
    title = f"<code>{_text(repr(batch))}</code> {first}shown as {_text(shown.note)}"
    # These classes keep a notebook from reading what stands between two dollar signs as TeX.
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{title}</p>{"".join(figures)}</div>'


def _text(words: str) -> str:
    half = _LONGEST // 2
    short = words if len(words) <= _LONGEST else f"{words[:half]}...{words[-half:]}"
    return html.escape(printable(short))
