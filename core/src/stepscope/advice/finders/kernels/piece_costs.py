"""The FLOPs, bytes and tensors of the operator call behind each kernel, from a sample of steps."""

from collections.abc import Callable, Iterator
from functools import cached_property
from math import prod

import numpy as np
import pandas as pd

from stepscope.advice.finders.kernels.pieces import Pieces
from stepscope.analysis.call_tree import CallTree, call_tree
from stepscope.analysis.costing import rated_calls
from stepscope.analysis.groups import grouped, positions_in
from stepscope.analysis.operator_calls import call_of
from stepscope.analysis.peaks import Specs, narrow_peak, specs_of
from stepscope.analysis.tabulation import plain_text
from stepscope.hooks.declarations import DeviceSpec, OperatorCall
from stepscope.model.captured_calls import CAPTURED_CALLS
from stepscope.model.columns import codes, has_number, ints, present
from stepscope.model.terms import Term
from stepscope.model.vocabulary import Precision
from stepscope.spans.nesting import follow
from stepscope.spans.sets import NO_LINK, Floats, Ints
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import array_of

# Unpacking the inputs of every call would take longer than all the rest of a summary.
_EVENTS_RATED = 100_000
_INPUTS = 3


@frozen(eq=False, repr=False)
class PieceCosts:
    """What each piece's call costs, NaN where that is not known. Nothing is computed until asked.

    Only the last steps are costed. A piece of an earlier step has the costs of one there with the
    same name, operator and shapes.
    """

    pieces: Pieces

    @cached_property
    def specs(self) -> Specs:
        subject = self.pieces.subject
        return specs_of(subject.trace, "", subject.scope.hooks)

    @cached_property
    def are_known(self) -> bool:
        events = self.pieces.subject.events
        has_inputs = (present(events, "input_shapes") | present(events, "xla_op")).any()
        return bool(has_inputs and self.pieces.subject.trace.devices and len(self._sample))

    @cached_property
    def _sample(self) -> Ints:
        subject = self.pieces.subject
        step = ints(subject.events, "step")
        code, steps = pd.factorize(step[subject.in_steps])
        latest_first = np.argsort(-steps)
        counts = np.bincount(code)[latest_first]
        chosen = steps[latest_first][counts.cumsum() - counts < _EVENTS_RATED]
        return np.flatnonzero(subject.in_steps & has_number(subject.events, "step", chosen))

    @cached_property
    def tree(self) -> CallTree:
        return call_tree(self.pieces.subject.trace.with_rows(self._sample))

    @cached_property
    def calls(self) -> pd.DataFrame:
        """The `rated_calls` of the sample."""
        return rated_calls(self.tree, self.pieces.subject.scope.hooks, self.specs, on_host=False)

    @cached_property
    def sampled_call(self) -> Ints:
        """The position in `calls` of each piece of the sample, and NO_LINK for the others."""
        tree = self.tree
        of_node = np.full(len(tree.nodes), NO_LINK)
        of_node[self.calls.index] = np.arange(len(self.calls))
        of_work = follow(of_node, tree.around_work(tree.innermost(of_node != NO_LINK)))
        work = pd.Index(self._sample[tree.work.index]).get_indexer(pd.Index(self.pieces.rows))
        return follow(of_work, work)

    @cached_property
    def call(self) -> Ints:
        """The position in `calls` of each piece's call or of one like it, or NO_LINK."""
        pieces, own = self.pieces, self.sampled_call
        events = pieces.subject.events
        kind = np.zeros(len(pieces), np.int64)
        for rows in (pieces.rows, pieces.operator):
            for column in filter(events.__contains__, ("name", "input_shapes", CAPTURED_CALLS)):
                values = len(array_of(events, column).categories) + 1
                kind, _ = pd.factorize(kind * values + follow(codes(events, column), rows))
        of_kind = np.full(len(pieces), NO_LINK)
        of_kind[kind[own != NO_LINK]] = own[own != NO_LINK]
        return np.where(own == NO_LINK, of_kind[kind], own)

    def of_calls(self, column: str) -> Floats:
        """Return a column of `calls` for each piece."""
        if not self.are_known:
            return np.full(len(self.pieces), np.nan)
        return np.append(self.calls[column].to_numpy(np.float64, na_value=np.nan), np.nan)[
            self.call
        ]

    def _by_device(self, read: Callable[[DeviceSpec], float | None]) -> Floats:
        values = [(read(spec) if spec else None) for spec in self.specs.values()]
        return np.array([*values, None], np.float64).take(self._spec_of_piece)

    @cached_property
    def _spec_of_piece(self) -> Ints:
        return positions_in(np.array([*self.specs], np.int64), ints(self.pieces.table, "device"))

    @cached_property
    def bandwidth(self) -> Floats:
        """The peak of each piece's device, in bytes a nanosecond."""
        return self._by_device(lambda spec: spec.bandwidth_gbps)

    def peak(self, precision: Precision | None) -> Floats:
        """Return the peak of each piece's device in FLOPs a nanosecond. None asks for 16 bits."""
        if precision is None:
            return 1e3 * self._by_device(narrow_peak)
        return 1e3 * self._by_device(lambda spec: spec.tflops.get(precision))

    def tensors(self, chosen: Ints) -> tuple[Floats, Floats]:
        """Return the bytes that these pieces' calls write, and those of their first inputs.

        The inputs are NaN for a call that takes a list of tensors, whose types are not recorded.
        """
        if not self.are_known:
            return np.full(len(chosen), np.nan), np.full((len(chosen), _INPUTS), np.nan)
        own, used = pd.factorize(self.call[chosen])
        shapes, types, size = (
            array_of(self.calls, one) for one in ("input_shapes", "input_types", "bytes")
        )
        shapes, types = (one.take(used, allow_fill=True) for one in (shapes, types))
        size = np.append(size, np.nan)[used]
        kind, first = grouped(shapes.codes, types.codes, pd.factorize(size)[0])
        distinct = zip(
            *(plain_text(one[first]) for one in (shapes, types)), size[first], strict=True
        )
        found = [self._traffic(*one) for one in distinct]
        table = np.array(found, np.float64).reshape(-1, 1 + _INPUTS)[kind[own]]
        return table[:, 0], table[:, 1:]

    def _traffic(self, shapes: object, types: object, total: float) -> list[float]:
        call = call_of("", {"shapes": shapes, "types": types})
        if not (read := list(self._input_bytes(call))):
            has_only_numbers = call.shapes and not any(call.shapes)
            return [total / 2, *[0 if has_only_numbers else np.nan] * _INPUTS]
        written = total - sum(read)
        if written <= 0:  # it overwrites its first input
            written, *read = read
        return [written, *[*read, *[0] * _INPUTS][:_INPUTS]]

    def _input_bytes(self, call: OperatorCall) -> Iterator[int]:
        sizes = self.pieces.subject.trace.terms[Term.INPUT_SIZES]
        for shape, name in zip(call.shapes, call.types, strict=False):
            if is_shape(shape) and name in sizes:
                yield prod(shape) * sizes[name]

    def inputs_of(self, piece: int) -> OperatorCall:
        """Return all that is recorded of the inputs of one piece's operator."""
        trace, operator = self.pieces.subject.trace, self.pieces.operator[piece]
        (args,) = [{}] if operator == NO_LINK else trace.args([operator])
        return call_of("", trace.terms.read(Term.INPUT_ARGS, args))


def is_shape(shape: object) -> bool:
    """Tell whether a recorded input is one tensor with dimensions, and not a list or a number."""
    return (
        isinstance(shape, list | tuple)
        and len(shape) > 0
        and all(isinstance(size, int) and 0 <= size < 2**40 for size in shape)
        and prod(shape) < 2**60
    )
