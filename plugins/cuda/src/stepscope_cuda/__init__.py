"""NVIDIA CUDA support for stepscope. `plugin` is what a `Registry` takes."""

from stepscope_cuda import plugin
from stepscope_cuda.trace import CudaTrace

__all__ = ["CudaTrace", "plugin"]
