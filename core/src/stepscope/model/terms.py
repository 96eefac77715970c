"""The things that the core must recognise in a trace, and the plugins' words for them.

A role says what an event is. A term is any finer question that only a name or an arg can answer.
docs/reference/terms.md says what each term means.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum, auto
from functools import cached_property
from typing import Any, ClassVar

import attrs
import numpy as np
import pandas as pd

from stepscope.model.args import Args, ArgStore
from stepscope.model.columns import among_codes
from stepscope.model.patterns import NO_MATCH, Patterns, names_of
from stepscope.spans.sets import Ints, Mask
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import array_of, table_of_objects

_PLAIN = "value"
# A plugin's words for a term: one, several, or a mapping from each word to its meaning.
Words = str | Iterable[str] | Mapping[str, str | int | None]


class Term(StrEnum):
    """A thing to recognise. `..._ARGS` and `..._SIZES` take exact names, the others patterns."""

    NUMBERED_STEP = auto()
    DERIVED_LINE = auto()

    MODULE_FRAME = auto()
    COLLECTOR_FRAME = auto()
    FRAME_PATH = auto()
    FRAME_PREFIX = auto()
    LIBRARY_PATH = auto()
    FRAMEWORK_FRAME = auto()
    FOREIGN_FRAME = auto()
    NATIVE_FRAME = auto()

    # Work on the host, and slow operators.
    WAITING_FRAME = auto()
    MODEL_LAYER = auto()
    COSTLY_OPERATOR = auto()
    FULL_SORT = auto()
    FALLBACK_KERNEL = auto()

    OWN_OPERATOR = auto()
    LIBRARY_OPERATOR = auto()
    READS_A_VALUE = auto()
    PICKS_AN_ELEMENT = auto()
    SAVES_A_TENSOR = auto()
    ONLY_ALLOCATES = auto()
    MAY_MULTIPLY = auto()
    INPUT_PRECISION = auto()
    OPAQUE_OP = auto()
    MAKES_AN_INPUT = auto()
    RECURRENT_CELL = auto()

    BACKWARD_FUNCTION = auto()
    BACKWARD_WRAPPER = auto()
    AROUND_STEM = auto()
    OPTIMISER_CALL = auto()
    OPTIMISER_STEP = auto()
    FUSED_OPTIMISER = auto()
    TRAINING_SIGN = auto()
    LABEL_PHASE = auto()
    LABEL_ASIDE = auto()
    LABEL_EXTENT = auto()
    OP_PHASE = auto()
    DIFFERENTIATED_OP = auto()
    TRANSFORMED_SCOPE = auto()
    GRADIENT_SUFFIX = auto()
    NO_MODULE_SCOPE = auto()

    COMPILED_CALL = auto()
    COMPILE_PHASE = auto()
    COMPILE_ID = auto()
    RECOMPILE_FIX = auto()

    # First calls, compilers and other stalls.
    SET_UP = auto()
    COMPILER = auto()
    COMPILER_CACHE_FIX = auto()
    COMPILER_STEADY_FIX = auto()
    MEMORY_CALL = auto()
    COLLECTOR_CALL = auto()

    LIKELY_FAMILY = auto()
    SHORTCUT_KERNEL = auto()
    HIDDEN_PRODUCT = auto()
    PACKED_WEIGHTS = auto()
    COPYING_KERNEL = auto()
    KERNEL_SUFFIX = auto()
    LAUNCH_DETAIL = auto()
    PEER_COPY = auto()
    AWAITED_EVENT = auto()
    NO_COUNTER = auto()

    # For the findings on kernels.
    FUSED_KERNEL = auto()
    KERNEL_OPERATION = auto()
    CONVERTING_KERNEL = auto()
    CONVERTING_OPERATOR = auto()
    PRODUCT_OPERANDS = auto()
    LOG_SOFTMAX = auto()
    ATTENTION_FALLBACK = auto()
    KEEPS_GRADIENTS = auto()

    QUEUED_FREE = auto()
    DEALLOCATION = auto()
    OUT_OF_MEMORY = auto()
    DEVICE_ALLOCATOR = auto()

    COLLECTIVE_KIND = auto()
    COLLECTIVE_RECORD = auto()
    ISSUES_A_COLLECTIVE = auto()
    FUSED_COLLECTIVE = auto()
    NO_TRANSFER = auto()
    SIGNAL_KERNEL = auto()
    GROUP_KERNEL = auto()
    MESSAGE = auto()
    HOST_MESSAGE = auto()
    MESSAGE_OPERATOR = auto()
    PEER_IN_NAME = auto()
    STAGE_ACTION = auto()
    COLLECTIVE_PURPOSE = auto()
    DATA_PARALLEL = auto()
    PREFETCH = auto()
    OVERLAPPED_LAYER = auto()

    # Feeding the device.
    WAY_OF_LOADING = auto()
    SHAPE_FROM_DATA = auto()
    SCHEDULES_AHEAD = auto()
    MULTI_TENSOR = auto()

    INPUT_ARGS = auto()
    AUTOGRAD_ARGS = auto()
    COST_ARGS = auto()
    LAUNCH_ARGS = auto()
    MEMORY_ARGS = auto()
    COLLECTIVE_ARGS = auto()
    UNFINISHED_ARGS = auto()
    CALL_STACK_ARGS = auto()
    KERNEL_NAME_ARGS = auto()
    GRAPH_NODE_ARGS = auto()
    COPY_DETAIL_ARGS = auto()
    AWAITED_STREAM_ARGS = auto()
    INPUT_SIZES = auto()
    MESSAGE_SIZES = auto()


# The patterns of these terms must have a capturing group.
_GROUPED = (
    *(Term.FRAME_PATH, Term.NATIVE_FRAME, Term.COMPILE_ID),
    *(Term.TRANSFORMED_SCOPE, Term.DEVICE_ALLOCATOR, Term.PEER_IN_NAME),
)


@frozen(eq=False)
class Terms:
    """The words of all plugins for each term. Where several fit, the first counts."""

    IS_SHARED: ClassVar = True  # which spares the cache most of its work on a small rank
    _words: dict[str, dict[str, Any]] = attrs.field(factory=dict)

    def __getitem__(self, term: Term) -> Mapping[str, Any]:
        return self._words.get(term, {})

    @cached_property
    def _shared(self) -> dict[Term, Patterns]:
        return {}

    def _patterns(self, term: Term) -> Patterns:
        if term not in self._shared:
            self._shared[term] = Patterns.shared(tuple(self[term]))
        return self._shared[term]

    def search(self, term: Term, text: str) -> re.Match[str] | None:
        patterns = self._patterns(term)
        first = patterns.first_in(text)
        return None if first == NO_MATCH else patterns.compiled[first].search(text)

    def meaning(self, term: Term, text: str) -> Any:
        """Return the meaning of the first pattern that is found in the text, or None."""
        patterns = self._patterns(term)
        first = patterns.first_in(text)
        return None if first == NO_MATCH else self[term][patterns.compiled[first].pattern]

    def meanings(self, term: Term, texts: pd.Index) -> "np.ndarray[Any, np.dtype[np.object_]]":
        """Return the `meaning` of each text."""
        matched, first = self._patterns(term).matches(names_of(texts))
        found = np.full(len(texts), None)
        found[matched] = np.array([*self[term].values()], object)[first]
        return found

    def without(self, term: Term, text: str) -> str:
        for pattern in self._patterns(term).compiled:
            text = pattern.sub("", text)
        return text

    def rows(self, table: pd.DataFrame, *terms: Term) -> Mask:
        """Return the rows in whose `name` one of the terms is found."""
        names = names_of(array_of(table, "name").categories)
        matched = [self._patterns(term).matches(names)[0] for term in terms]
        return among_codes(table, "name", np.concatenate(matched))

    def rows_meaning(self, table: pd.DataFrame, term: Term, meaning: str) -> Mask:
        """Return the rows whose `name` has this meaning."""
        meanings = self.meanings(term, array_of(table, "name").categories)
        return among_codes(table, "name", np.flatnonzero(meanings == meaning))

    def value(self, term: Term, args: Args) -> Any:
        """Return the value of the first of the term's args that is in `args`, or None."""
        return next((args[key] for key in self[term] if key in args), None)

    def read(self, term: Term, args: Args) -> Args:
        """Return the term's args that are in `args`, each keyed by its meaning."""
        words = self._words.get(term, {})
        return {words[key]: args[key] for key in reversed(words) if key in args}

    def distinct(
        self, term: Term, store: ArgStore, records: Ints, fields: Sequence[str] = (_PLAIN,)
    ) -> tuple[Ints, pd.DataFrame]:
        """Like `ArgStore.distinct` for the term's args, with a column per meaning in `fields`."""
        row, values = store.distinct(records, list(self[term]))
        found = np.full((len(values), len(fields)), None)
        for own, field in reversed([*zip(values.to_numpy().T, self[term].values(), strict=True)]):
            if (column := field or _PLAIN) in fields:
                np.copyto(found[:, fields.index(column)], own, where=pd.notna(own))
        return row, table_of_objects(found, fields)


def with_meanings(words: Words) -> dict[str, Any]:
    """Return each word with its meaning or None."""
    listed = [words] if isinstance(words, str) else words
    return dict(listed) if isinstance(listed, Mapping) else dict.fromkeys(listed)


def check_words(term: Term, words: Mapping[str, Any]) -> None:
    """Raise if a word or its meaning is not fit for the term."""
    for word, meaning in words.items():
        if not (isinstance(word, str) and isinstance(meaning, str | int | None)):
            raise TypeError(f"{term.name} takes text, not {word!r:.60}: {meaning!r:.60}")
        if term.endswith("_sizes") and not isinstance(meaning, int):
            raise TypeError(f"{term.name} takes a number of bytes for {word!r}")
        if not term.endswith(("_args", "_sizes")) and re.compile(word).groups < (term in _GROUPED):
            raise ValueError(f"{term.name} needs a group in {word!r}")
