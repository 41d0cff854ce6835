"""Keyed hashes, which let a user's processes compare prompts and accounts without storing them."""

import hashlib
import secrets

import msgspec
from xxhash import xxh3_64_intdigest

_pack = msgspec.msgpack.Encoder().encode


class Hasher:
    """Until it is given the user's key, its hashes mean nothing outside this process."""

    def __init__(self) -> None:
        self.use_key(secrets.token_bytes(32))

    def use_key(self, key: bytes) -> None:
        self._key = key
        self.seed = int.from_bytes(hashlib.sha256(key).digest()[:8])

    def of_bytes(self, data: bytes | memoryview) -> int:
        return xxh3_64_intdigest(data, self.seed)

    def of_json(self, value: object) -> int:
        return self.of_bytes(msgspec.json.encode(value, order="sorted"))

    def of_secret(self, text: str) -> str:
        return keyed_hash(text, self._key)


def combined(*hashes: int) -> int:
    """Returns one hash of several, the same in any Python, that fits a signed 64-bit integer."""
    return xxh3_64_intdigest(_pack(hashes)) >> 1


def keyed_hash(text: str, key: bytes) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), key=key, digest_size=12).hexdigest()


HASHER = Hasher()
