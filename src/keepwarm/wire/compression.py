"""Content encodings. Only a side copy is ever decoded, and never past a limit."""

import gzip
import io
import sys
import zlib
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import brotli

from keepwarm.wire.document import Unreadable

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

LARGEST_BODY = 128 * 2**20
_PIECE = 2**17


class _Codec(NamedTuple):
    compress: Callable[[bytes], bytes]
    read: Callable[[bytes, int], bytes]


_CODECS = {
    "identity": _Codec(bytes, lambda data, _: data),
    "gzip": _Codec(
        lambda data: gzip.compress(data, 1),
        lambda data, most: _read(gzip.GzipFile(fileobj=io.BytesIO(data)), most),
    ),
    "deflate": _Codec(
        lambda data: zlib.compress(data, 1),
        lambda data, most: zlib.decompressobj().decompress(data, most),
    ),
    "br": _Codec(
        lambda data: brotli.compress(data, quality=1),
        lambda data, most: brotli.Decompressor().process(data, output_buffer_limit=most),
    ),
    "zstd": _Codec(
        lambda data: zstd.compress(data, 1),
        lambda data, most: _read(zstd.ZstdFile(io.BytesIO(data)), most),
    ),
}


def decompress(data: bytes, encoding: str, limit: int = LARGEST_BODY) -> bytes:
    try:
        plain = _codec(encoding).read(data, limit + 1)
    except (OSError, EOFError, zlib.error, brotli.error, zstd.ZstdError) as error:
        raise Unreadable("damaged compressed data") from error
    if len(plain) > limit:
        raise Unreadable(f"more than {limit // 2**20} MB once decompressed")
    return plain


def compress(data: bytes, encoding: str) -> bytes:
    return _codec(encoding).compress(data)


def _read(file: io.BufferedIOBase, most: int) -> bytes:
    """Reads in pieces, since one read would allocate the whole limit and a join double it."""
    plain = io.BytesIO()
    plain.writelines(islice(iter(lambda: file.read(_PIECE), b""), most // _PIECE + 1))
    return plain.getvalue()


def _codec(encoding: str) -> _Codec:
    try:
        return _CODECS[encoding.strip().lower() or "identity"]
    except KeyError:
        raise Unreadable("an unknown content encoding") from None
