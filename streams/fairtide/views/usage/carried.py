"""Usage as a log carries it from rounds that it doesn't hold: a meter's state, as gzipped JSON."""

import zlib

import msgspec

from fairtide.log.contract import Damaged
from fairtide.views.usage.accounts import Account, Coverage, Day

_GZIP = zlib.MAX_WBITS | 16
_MAX_JSON_BYTES = 512 << 20


class Carried(msgspec.Struct, frozen=True):
    coverage: Coverage
    accounts: list[Account]
    days: list[Day]

    def packed(self) -> bytes:
        return zlib.compress(msgspec.json.encode(self), wbits=_GZIP)


def unpack(data: bytes) -> Carried:
    inflater = zlib.decompressobj(_GZIP)
    try:
        text = inflater.decompress(data, _MAX_JSON_BYTES)
        if inflater.eof:
            return msgspec.json.decode(text, type=Carried)
        cause = f"it is cut short, or over {_MAX_JSON_BYTES >> 20} MiB"
    except (zlib.error, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        cause = str(error)
    raise Damaged(f"the usage that the log carries from earlier rounds can't be read: {cause}")
