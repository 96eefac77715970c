"""What the `cache` command does."""

from stepscope.support.cache.folder import CAP_VARIABLE, Folder
from stepscope.support.errors import StepscopeError
from stepscope.support.wording import printable, size


def run_cache(clear: bool) -> None:
    folder = Folder()
    try:
        if not folder.cap_bytes and not clear:
            folder.clear()
        distrust = folder.why_not_private()
        sizes = [stat.st_size for stat in folder.contents().values()]
        if clear:
            folder.clear()
    except OSError as error:
        verb = "clear" if clear else "list"
        raise StepscopeError(f"{folder.path}: cannot {verb} it: {error.strerror}.") from None
    held = f"{len(sizes):,} {'entry' if len(sizes) == 1 else 'entries'}, {size(sum(sizes))}"
    if clear:
        print(f"Removed {held} from {printable(folder.path)}" if sizes else "The cache is empty.")
    else:
        print(f"Folder  {printable(folder.path)}")
        print(f"Holds   {held if sizes else 'nothing'}")
        print(f"Cap     {size(folder.cap_bytes)}, set by {CAP_VARIABLE}")
        if distrust:
            print(f"It is not used, as {distrust}. Make it private, or set XDG_CACHE_HOME.")
