"""The list of our own tables. It is imported on demand, as a summary needs few of them."""

from stepscope.advice.findings import FINDINGS
from stepscope.advice.plan import PLAN
from stepscope.analysis.tables.annotations import ANNOTATIONS
from stepscope.analysis.tables.clocks import CLOCKS
from stepscope.analysis.tables.collectives import COLLECTIVES
from stepscope.analysis.tables.compiled import COMPILED
from stepscope.analysis.tables.copies import COPIES
from stepscope.analysis.tables.counters import COUNTERS
from stepscope.analysis.tables.devices import DEVICES
from stepscope.analysis.tables.diagnostics import DIAGNOSTICS
from stepscope.analysis.tables.gaps import GAPS
from stepscope.analysis.tables.idle import IDLE
from stepscope.analysis.tables.kernels import KERNELS
from stepscope.analysis.tables.launches import LAUNCHES, QUEUE
from stepscope.analysis.tables.layers import LAYERS
from stepscope.analysis.tables.memory import MEMORY
from stepscope.analysis.tables.modules import MODULES
from stepscope.analysis.tables.operators import OPERATORS
from stepscope.analysis.tables.overlap import OVERLAP
from stepscope.analysis.tables.phases import PHASES
from stepscope.analysis.tables.pipeline import PIPELINE
from stepscope.analysis.tables.roofline import ROOFLINE
from stepscope.analysis.tables.sequences import SEQUENCES
from stepscope.analysis.tables.serving import SERVING
from stepscope.analysis.tables.stacks import STACKS
from stepscope.analysis.tables.steps import STEPS
from stepscope.analysis.tables.stragglers import STRAGGLERS
from stepscope.analysis.tables.syncs import SYNCS
from stepscope.analysis.tables.timelines import TIMELINES
from stepscope.analysis.tables.utilization import UTILIZATION
from stepscope.analysis.tables.work import WORK
from stepscope.replay.critical_path import CRITICAL_PATH
from stepscope.replay.whatif import WHATIF

TABLES = (
    *(STEPS, DEVICES, KERNELS, OPERATORS, WORK, TIMELINES, DIAGNOSTICS),
    *(IDLE, GAPS, LAUNCHES, QUEUE, SYNCS, COPIES, MEMORY),
    *(MODULES, ANNOTATIONS, PHASES, STACKS, ROOFLINE, SEQUENCES, COUNTERS, SERVING),
    *(UTILIZATION, LAYERS, COMPILED, PIPELINE),
    *(COLLECTIVES, OVERLAP, STRAGGLERS, CLOCKS),
    *(FINDINGS, PLAN, WHATIF, CRITICAL_PATH),
)
