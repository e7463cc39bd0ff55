"""The size of a Parquet column's pages, which are decoded whole, and which no footer states."""

from collections.abc import Iterator
from contextlib import suppress
from operator import length_hint
from typing import Any

_USUAL_BYTES = 3 << 20  # a dictionary and a page of 1 MiB each, and the first once more, decoded
_LARGE_BYTES = 32 << 20  # a column of a row group, from which its pages are looked at
_HEADER_BYTES = 1 << 14  # with room for a page's lowest and highest value
_DICTIONARY_PAGE = 2  # in the format's list of page types
_REMOTE_PAGES = 3  # each costs a request, and a writer's first pages are like its others


def page_bytes(column: Any, stream: Any, is_local: bool) -> int:
    """What a reader holds while it goes through one column of a row group."""
    size = column.total_uncompressed_size
    largest = min(2 * size, _USUAL_BYTES)
    if size < _LARGE_BYTES:
        return largest
    place = min(column.dictionary_page_offset or column.data_page_offset, column.data_page_offset)
    end, pages, dictionary = place + column.total_compressed_size, 0, 0
    # Arrow is the judge of a header that cannot be followed here.
    with suppress(StopIteration, KeyError, RecursionError):
        while place < end and (is_local or pages < _REMOTE_PAGES):
            stream.seek(place)
            content = iter(head := stream.read(_HEADER_BYTES))
            header = _struct(content)
            decoded, stored = header[2] // 2, header[3] // 2  # the lowest bit is the sign
            largest, pages = max(largest, min(decoded, size) + stored), pages + 1
            dictionary = min(decoded, size) if header[1] // 2 == _DICTIONARY_PAGE else dictionary
            place += len(head) - length_hint(content) + stored
    return largest + dictionary  # which stays, decoded, beside each page


def _varint(content: Iterator[int]) -> int:
    byte = next(content)
    return byte if byte < 128 else byte - 128 + (_varint(content) << 7)


def _struct(content: Iterator[int]) -> dict[int, int]:
    """The integers of a struct in Thrift's compact protocol, by field number."""
    found, number = {}, 0
    while byte := next(content):
        number, kind = number + (byte >> 4), byte & 15
        if kind in (4, 5, 6):
            found[number] = _varint(content)
        elif kind == 8:  # bytes
            for _ in range(_varint(content)):
                next(content)
        elif kind == 12:
            _struct(content)
        elif kind > 2:  # true and false have no content, and page headers have no other kind
            raise KeyError(kind)
    return found
