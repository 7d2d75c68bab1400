"""What a feature's bench/FEATURE/workloads.py needs to define its list, WORKLOADS."""

from .workload import Result, Run, Workload, both, expect, node, program, timed

__all__ = ["Result", "Run", "Workload", "both", "expect", "node", "program", "timed"]
