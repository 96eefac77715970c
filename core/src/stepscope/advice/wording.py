"""The words of a finding's advice: whose count, and how they are put together."""

from collections.abc import Collection, Iterable, Sequence

from stepscope.hooks.declarations import Fix
from stepscope.hooks.manager import Hooks
from stepscope.model.remedies import USUAL, Remedy
from stepscope.support.frozen import frozen


@frozen
class Wording:
    """The words of each plugin that has some for a trace, by code or remedy. The first count."""

    plugins: tuple[dict[str, str], ...]
    vendor: int | None  # the position of the vendor's

    def advice(self, code: str, remedies: Sequence[Remedy], own: str = "") -> str:
        """Return the finder's `own` words and those of the remedies, or a plugin's for the code.

        The vendor's words for a whole code give way to a framework's for one of the remedies.
        """
        remedies = remedies or (() if own else USUAL.get(code, ()))
        is_worded = False
        for position, words in enumerate(self.plugins):
            if code in words and not (is_worded and position == self.vendor):
                return words[code]
            is_worded |= not words.keys().isdisjoint(remedies)
        return " ".join(filter(None, [own, *map(self._words_for, dict.fromkeys(remedies))]))

    def _words_for(self, remedy: Remedy) -> str:
        return next((words[remedy] for words in self.plugins if remedy in words), "")


def wording_of(
    fixes: Iterable[tuple[str, Fix]], hooks: Hooks, frameworks: Collection[str], vendor: str
) -> Wording:
    """Rank the plugins' fixes for a trace that has these frameworks and this vendor.

    A vendor words the built-in frameworks' APIs for its devices, so it comes before them. A serving
    engine has settings of its own for both, so it comes before the vendor.
    """
    engines = set(hooks.implementers("describe_batch"))
    by_plugin: dict[str, dict[str, str]] = {}
    for plugin, fix in fixes:
        by_plugin.setdefault(plugin, {}).setdefault(fix.code, str(fix.text))

    def place(plugin: str) -> tuple[bool, bool, bool]:
        is_built_in = hooks.is_built_in(plugin)
        return is_built_in and plugin not in engines, plugin not in frameworks, is_built_in

    order = sorted(by_plugin, key=place)
    position = order.index(vendor) if vendor in order else None
    return Wording(tuple(by_plugin[plugin] for plugin in order), position)
