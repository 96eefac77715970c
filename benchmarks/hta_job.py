"""What HolisticTraceAnalysis does in the comparison. It runs in that tool's own environment."""

import sys

from hta.trace_analysis import TraceAnalysis

analysis = TraceAnalysis(trace_dir=sys.argv[1])
ranks = list(analysis.t.traces)
print(analysis.get_temporal_breakdown(visualize=False))
print(analysis.get_gpu_kernel_breakdown(visualize=False)[0])
print(analysis.get_idle_time_breakdown(ranks=ranks, visualize=False)[0])
print(analysis.get_comm_comp_overlap(visualize=False))
print(analysis.get_cuda_kernel_launch_stats(ranks=ranks, visualize=False))
