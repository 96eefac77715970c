"""Where events happen: planes, which hold lines."""

import attrs


@attrs.frozen
class Line:
    """A thread, a stream or a derived timeline. Events name it by `id` in their `line` column."""

    id: int
    name: str
    derived: bool = False


@attrs.frozen
class Plane:
    """One device, or the host if `device` is None."""

    device: int | None
    lines: tuple[Line, ...] = ()

    @property
    def name(self) -> str:
        return "host" if self.device is None else f"device {self.device}"
