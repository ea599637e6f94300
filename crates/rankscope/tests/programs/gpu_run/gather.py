"""Faults under PyTorch, for a real GPU; tests/on_gpu.py runs it. The argument chooses which."""

import sys

import torch


def look_up(table, rows):
    return table[rows]  # @index


table = torch.ones(1000, device="cuda")
rows = torch.arange(10, device="cuda")
look_up(table, rows)
if sys.argv[1] == "index":
    look_up(table, rows + 5000)
if sys.argv[1] == "freed":
    large = torch.ones(1 << 24, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        large.mul_(2)  # @captured
    del large
    torch.cuda.empty_cache()  # @freed
    graph.replay()
if sys.argv[1] == "profiled":
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        look_up(table, rows).sum().item()
    print("kernels seen:", any("index" in event.name for event in profile.events()))
doubled = table * 2
print(doubled.sum().item())
