"""BMP through Pillow, which takes the depth of a grey file from its palette, not its header."""

from typing import Any

from .private_pillow import module

_LAYOUTS = {1: "P;1", 4: "P;4", 8: "P"}


class BmpFile(module("BmpImagePlugin").BmpImageFile):  # type: ignore[misc]
    """Reads a file such as an 8-bit mask with two colours, black and white, by its palette."""

    tile: list[Any]

    def _open(self) -> None:
        super()._open()
        content, tile = self.fp.getvalue(), self.tile[0]
        bits = content[24 if content[14] == 12 else 28]  # The oldest header is shorter.
        is_raw = tile[0] == "raw"
        if self.mode == "1" and bits != 1:
            greys = bytes([0, 255])
        elif self.mode == "L" and bits != 8 and is_raw:
            greys = bytes(range(16))
        else:
            return
        self._mode = "P"
        self.palette = module("ImagePalette").raw("RGB", bytes(g for g in greys for _ in "RGB"))
        if is_raw:
            self.tile = [tile._replace(args=(_LAYOUTS[bits], *tile.args[1:]))]
