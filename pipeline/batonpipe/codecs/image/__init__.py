"""Reads images' headers, and decodes them with libjpeg-turbo, Pillow and nvImageCodec."""
