"""A JSON file as a stream of ijson's tokens, so that no more than one record is in memory."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import ijson  # type: ignore[import-untyped]

from stepscope import Source, TraceError

Token = tuple[str, Any]

_LARGEST_VALUE = 8 * 2**20
# ijson's C backend crashes on an integer past Python's limit, which may be as low as 640 digits.
_MOST_DIGITS = 600
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_LONG_NUMBER = re.compile(rb"(\d{%d})\d+" % _MOST_DIGITS)
# rocprofv3 writes these for a counter or a statistic that has no value. JSON does not allow them.
_NOT_FINITE = re.compile(rb'(?<!\\)":\s*-?(?:NaN|Infinity)(?=\s*[,}])')
_OPENERS = {"start_map": dict, "start_array": list}


class StoppedError(Exception):
    """The content cannot be read any further. The message is the cause."""


class Tokens:
    """Walks a document. Each method takes the first token of a value, and uses up the rest.

    `repairs` counts the pieces of the file that had to be changed before they could be parsed.
    """

    def __init__(self, source: Source) -> None:
        self.repairs = 0
        self._source = source
        self._tokens = chain.from_iterable(self._batches())

    def documents(self) -> Iterator[Token]:
        return self._tokens

    def members(self, first: Token) -> Iterator[tuple[str, Token]]:
        """Yield each key of an object, and the first token of its value. Skip any other value."""
        if first[0] != "start_map":
            self.skip(first)
            return
        for kind, key in self._tokens:
            if kind == "end_map":
                return
            yield key, next(self._tokens)

    def elements(self, first: Token) -> Iterator[Token]:
        """Yield the first token of each element of an array. Any other value is one element."""
        if first[0] != "start_array":
            if first[0] != "null":
                yield first
            return
        for token in self._tokens:
            if token[0] == "end_array":
                return
            yield token

    def skip(self, first: Token) -> None:
        if first[0] not in _OPENERS:
            return
        depth = 1
        for kind, _ in self._tokens:
            if kind in _OPENERS:
                depth += 1
            elif kind in ("end_map", "end_array") and not (depth := depth - 1):
                return

    def value(self, first: Token) -> Any:
        """Build a value. This loop takes most of the time, and ijson's builder is slower."""
        if first[0] not in _OPENERS:
            return first[1]
        whole = holder = _OPENERS[first[0]]()
        outer: list[Any] = []
        key = None
        for kind, value in self._tokens:
            if kind == "map_key":
                key = value
            elif kind in ("end_map", "end_array"):
                if not outer:
                    break
                holder, key = outer.pop(), None
            else:
                if opens := kind in _OPENERS:
                    value = _OPENERS[kind]()
                if key is None:
                    holder.append(value)
                else:
                    holder[key] = value
                if opens:
                    outer.append(holder)
                    holder, key = value, None
        return whole

    def _batches(self) -> Iterator[list[Token]]:
        """Yield the tokens up to any fault, and then raise it."""
        found = ijson.sendable_list()
        parser = ijson.basic_parse_coro(found, multiple_values=True)
        offset = since_a_token = 0
        try:
            for piece in self._pieces():
                try:
                    parser.send(self._repaired(piece))
                except (ijson.JSONError, ValueError, ArithmeticError):
                    yield found
                    raise StoppedError(f"the JSON is damaged after byte {offset:,}") from None
                offset += len(piece)
                since_a_token = 0 if found else since_a_token + len(piece)
                _check_size(since_a_token)
                yield found
                found.clear()
            try:
                parser.close()
            except (ijson.JSONError, ValueError, ArithmeticError):
                raise StoppedError("the file is cut off") from None
        finally:
            with suppress(ijson.JSONError, ValueError, ArithmeticError):
                parser.close()

    def _pieces(self) -> Iterator[bytes]:
        """Yield the content in pieces that end with a comma, which splits no number or letter."""
        rest, is_first, fault = b"", True, None
        try:
            for chunk in self._source.chunks:
                rest += chunk.removeprefix(b"\xef\xbb\xbf") if is_first else chunk
                is_first = False
                if end := rest.rfind(b",") + 1:
                    yield rest[:end]
                    rest = rest[end:]
                _check_size(len(rest))
        except TraceError as error:
            if not isinstance(error, EOFError):
                raise
            fault = StoppedError(getattr(error, "cause", "the compressed file is cut off"))
        if rest:
            yield rest
        if fault:
            raise fault

    def _repaired(self, piece: bytes) -> bytes:
        if b"NaN" in piece or b"Infinity" in piece:
            piece = _NOT_FINITE.sub(b'":null', piece)
        fixed = piece if piece.isascii() else piece.decode(errors="replace").encode()
        if b"0" * (_MOST_DIGITS + 1) in fixed.translate(_DIGITS_AS_ZEROS):
            fixed = _LONG_NUMBER.sub(rb"\1", fixed)
        self.repairs += fixed != piece
        return fixed


def _check_size(size: int) -> None:
    if size > _LARGEST_VALUE:
        raise StoppedError(f"a value does not end within {_LARGEST_VALUE >> 20} MiB")
