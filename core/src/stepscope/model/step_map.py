"""The operations of `StepDetails`, on all of a trace's steps at once."""

from collections.abc import Iterator, Mapping

from stepscope.model.step_details import Span, StepDetails


class StepMap(Mapping[int, StepDetails]):
    """Maps step numbers to their details. Two maps are equal if all their steps are."""

    def __init__(self, steps: Mapping[int, StepDetails]) -> None:
        self._steps = {step: steps[step] for step in sorted(steps)}

    def __getitem__(self, step: int) -> StepDetails:
        return self._steps[step]

    def __iter__(self) -> Iterator[int]:
        return iter(self._steps)

    def __len__(self) -> int:
        return len(self._steps)

    @property
    def step_times(self) -> dict[int, Span | None]:
        return {step: details.step_time for step, details in self.items()}

    def non_overlapping(self) -> "StepMap":
        return StepMap({step: details.non_overlapping() for step, details in self.items()})

    def combine(self, other: Mapping[int, StepDetails]) -> "StepMap":
        """Combine the steps that both maps have, and keep those that only one has."""
        shared = {step: self[step].combine(other[step]) for step in self if step in other}
        return StepMap({**self, **other, **shared})

    def __repr__(self) -> str:
        return f"<StepMap of steps {list(self)}>"

    def __str__(self) -> str:
        return "\n".join(f"step {step} {details}" for step, details in self.items())
