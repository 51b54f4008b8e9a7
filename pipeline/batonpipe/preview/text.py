"""Writes on pictures. Each letter takes the first font that has it, or else becomes an escape."""

import bisect
import functools
import itertools
import os
from typing import Any

from PIL import ImageDraw, ImageFont

from batonpipe_executor.api.running import PathLike
from batonpipe_executor.errors import printable

SIZE, LINE = 12, 16

# Pillow looks for these in the font folders of Linux, macOS and Windows.
_SYSTEM_FONTS = (
    *("DejaVuSans.ttf", "NotoSans-Regular.ttf", "LiberationSans-Regular.ttf"),
    *("NotoSansCJK-Regular.ttc", "DroidSansFallbackFull.ttf", "wqy-zenhei.ttc", "wqy-microhei.ttc"),
    *("Arial Unicode.ttf", "Hiragino Sans GB.ttc", "AppleSDGothicNeo.ttc"),
    *("segoeui.ttf", "msyh.ttc", "YuGothR.ttc", "malgun.ttf", "Nirmala.ttf"),
)
_NO_LETTER = "\U0010ffff"
_LONGEST = 400


@functools.cache
def _system_font(name: str) -> Any:
    try:
        return ImageFont.truetype(name, SIZE) if name else ImageFont.load_default(SIZE)
    except (OSError, ImportError):
        return None


def _has(font: Any, letter: str) -> bool:
    """Return whether the font has the letter. It draws all those that it lacks alike."""
    ours, missing = font.getmask(letter), font.getmask(_NO_LETTER)
    return letter == " " or (ours.size, bytes(ours)) != (missing.size, bytes(missing))


class TextWriter:
    def __init__(self, font: PathLike | None = None) -> None:
        try:
            self._given = [] if font is None else [ImageFont.truetype(os.fspath(font), SIZE)]
        except OSError as error:
            raise ValueError(f"The font {font} cannot be read ({error}). Check the path.") from None
        self._fonts: dict[str, Any] = {}

    def _font(self, letter: str) -> Any:
        if letter not in self._fonts:
            fonts = itertools.chain(self._given, map(_system_font, (*_SYSTEM_FONTS, "")))
            self._fonts[letter] = next((f for f in fonts if f and _has(f, letter)), None)
        return self._fonts[letter]

    def spelled(self, text: str) -> str:
        """Return the text with escapes for the letters that cannot be drawn."""
        return "".join(c if self._font(c) else ascii(c)[1:-1] for c in printable(text))

    def _runs(self, text: str) -> list[tuple[Any, str]]:
        return [(font, "".join(run)) for font, run in itertools.groupby(text, self._font)]

    def width(self, text: str) -> float:
        return float(sum(font.getlength(run) for font, run in self._runs(self.spelled(text))))

    def write(self, pen: ImageDraw.ImageDraw, x: float, y: float, text: str, colour: str) -> None:
        for font, run in self._runs(self.spelled(text)):
            pen.text((x, y + SIZE), run, colour, font, anchor="ls")
            x += font.getlength(run)

    def fitted(self, text: str, width: int, lines: int) -> list[str]:
        """Wrap text into so many lines. Cut any excess before the end, often a file's name."""
        rest, done = self.spelled(text), list[str]()
        rest = rest if len(rest) < 2 * _LONGEST else rest[:_LONGEST] + rest[-_LONGEST:]
        while self.width(rest) > width and len(done) < lines - 1:
            count = self._most(rest, width, from_end=False)
            gap = max(rest.rfind(mark, count // 2, count) for mark in " /") + 1
            done, rest = [*done, rest[: gap or count]], rest[gap or count :]
        if self.width(rest) > width:
            rest = "..." + rest[-self._most(rest, width - self.width("..."), from_end=True) :]
        return [*done, rest]

    def _most(self, text: str, width: float, from_end: bool) -> int:
        def taken(count: int) -> float:
            return self.width(text[-count:] if from_end else text[:count])

        return max(1, bisect.bisect_right(range(1, len(text) + 1), width, key=taken))
