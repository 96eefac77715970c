"""What HolisticTraceAnalysis does in the comparison. It runs in that tool's own environment."""

import sys
from pathlib import Path

from hta.trace_analysis import TraceAnalysis

given = Path(sys.argv[1])
analysis = TraceAnalysis(trace_dir=str(given if given.is_dir() else given.parent))
ranks = list(analysis.t.traces)
print(analysis.get_temporal_breakdown(visualize=False))
print(analysis.get_gpu_kernel_breakdown(visualize=False)[0])
print(analysis.get_idle_time_breakdown(ranks=ranks, visualize=False)[0])
print(analysis.get_comm_comp_overlap(visualize=False))
print(analysis.get_cuda_kernel_launch_stats(ranks=ranks, visualize=False))
