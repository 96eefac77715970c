"""The marker whose name holds its step's number."""

import re

NUMBERED_STEP = r"^ProfilerStep#\d+$"


def without_step_number(name: str) -> str:
    return "ProfilerStep*" if re.match(NUMBERED_STEP, name) else name
