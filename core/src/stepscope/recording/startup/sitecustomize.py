"""Python runs this as it starts, since `stepscope record` puts its folder on PYTHONPATH.

It loads the agent by its path, as this Python may have no stepscope. Then it runs the
`sitecustomize` that it hides, if there is one.
"""

import importlib.util
import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_AGENT = "_stepscope_agent"


def _start_agent() -> None:
    file = os.path.join(os.path.dirname(_FOLDER), "agent", "__init__.py")
    spec = importlib.util.spec_from_file_location(_AGENT, file)
    if spec and spec.loader:
        agent = sys.modules[_AGENT] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(agent)
        agent.start()


def _run_the_hidden_one() -> None:
    own = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        __import__(__name__)
    else:
        sys.modules[__name__] = own


sys.path[:] = [one for one in sys.path if os.path.abspath(one) != _FOLDER]
try:
    _start_agent()
finally:
    _run_the_hidden_one()
