"""Where events happen: planes, which hold lines."""

from collections.abc import Iterable

import attrs

from stepscope.support.frozen import frozen


@frozen
class Line:
    """A thread, a stream or a derived timeline. Events name it by `id` in their `line` column.

    `thread` is the file's own id of the thread or stream.
    """

    id: int
    name: str
    derived: bool = False
    thread: int | str | None = None


@frozen
class Plane:
    """One device, or the host if `device` is None. `name` is the file's own, if it has one."""

    device: int | None
    lines: tuple[Line, ...] = ()
    name: str = ""

    def __attrs_post_init__(self) -> None:
        plain = "host" if self.device is None else f"device {self.device}"
        object.__setattr__(self, "name", self.name or plain)


def next_line_id(planes: Iterable[Plane]) -> int:
    return max((line.id for plane in planes for line in plane.lines), default=-1) + 1


def with_line(planes: tuple[Plane, ...], device: int | None, line: Line) -> tuple[Plane, ...]:
    """Add a line to a device's plane or to the host's, which is made if it is missing."""
    home = next((plane for plane in planes if plane.device == device), None)
    if home is None:
        return (*planes, Plane(device, (line,)))
    grown = attrs.evolve(home, lines=(*home.lines, line))
    return tuple(grown if plane is home else plane for plane in planes)
