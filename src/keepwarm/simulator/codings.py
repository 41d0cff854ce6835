"""Content codings, for requests and for streamed responses."""

import sys
import zlib
from collections.abc import Iterator

import brotli

from keepwarm.simulator.errors import ApiError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CODINGS = ("gzip", "deflate", "br", "zstd")
LARGEST_BODY = 256 * 2**20
_WINDOW = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}


def decoded(body: bytes, coding: str) -> bytes:
    """Output past the size limit is dropped, which leaves a body that is refused as malformed."""
    try:
        if coding in _WINDOW:
            return zlib.decompressobj(_WINDOW[coding]).decompress(body, LARGEST_BODY)
        if coding == "zstd":
            return zstd.ZstdDecompressor().decompress(body, LARGEST_BODY)
        if coding == "br":
            return bytes(brotli.Decompressor().process(body, output_buffer_limit=LARGEST_BODY))
    except (zlib.error, zstd.ZstdError, brotli.error) as error:
        raise ApiError(f"The body is not valid {coding}") from error
    return body


def encoded(chunks: list[bytes], coding: str) -> Iterator[bytes]:
    """Flush after each chunk, so that a reader can decode every event as it arrives."""
    if coding == "zstd":
        framer = zstd.ZstdCompressor()
        yield from (framer.compress(chunk, framer.FLUSH_BLOCK) for chunk in chunks)
        yield framer.flush()
    elif coding == "br":
        packer = brotli.Compressor(quality=4)
        yield from (packer.process(chunk) + packer.flush() for chunk in chunks)
        yield packer.finish()
    else:
        deflater = zlib.compressobj(wbits=_WINDOW[coding])
        yield from (deflater.compress(c) + deflater.flush(zlib.Z_SYNC_FLUSH) for c in chunks)
        yield deflater.flush()
