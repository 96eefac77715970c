"""Our own tables. They are imported when they are asked for, as a summary needs few."""

from stepscope.advice.findings import FINDINGS
from stepscope.analysis.annotations import ANNOTATIONS
from stepscope.analysis.clocks import CLOCKS
from stepscope.analysis.collectives import COLLECTIVES
from stepscope.analysis.copies import COPIES
from stepscope.analysis.counters import COUNTERS
from stepscope.analysis.devices import DEVICES
from stepscope.analysis.diagnostics import DIAGNOSTICS
from stepscope.analysis.gaps import GAPS
from stepscope.analysis.idle import IDLE
from stepscope.analysis.kernels import KERNELS
from stepscope.analysis.launches import LAUNCHES
from stepscope.analysis.memory import MEMORY
from stepscope.analysis.modules import MODULES
from stepscope.analysis.operators import OPERATORS
from stepscope.analysis.overlap import OVERLAP
from stepscope.analysis.phases import PHASES
from stepscope.analysis.queue import QUEUE
from stepscope.analysis.roofline import ROOFLINE
from stepscope.analysis.sequences import SEQUENCES
from stepscope.analysis.serving import SERVING
from stepscope.analysis.stacks import STACKS
from stepscope.analysis.steps import STEPS
from stepscope.analysis.stragglers import STRAGGLERS
from stepscope.analysis.syncs import SYNCS
from stepscope.analysis.timelines import TIMELINES
from stepscope.replay.critical_path import CRITICAL_PATH
from stepscope.replay.whatif import WHATIF

TABLES = (
    *(STEPS, DEVICES, KERNELS, OPERATORS, TIMELINES, DIAGNOSTICS),
    *(IDLE, GAPS, LAUNCHES, QUEUE, SYNCS, COPIES, MEMORY),
    *(MODULES, ANNOTATIONS, PHASES, STACKS, ROOFLINE, SEQUENCES, COUNTERS, SERVING),
    *(COLLECTIVES, OVERLAP, STRAGGLERS, CLOCKS),
    *(FINDINGS, WHATIF, CRITICAL_PATH),
)
