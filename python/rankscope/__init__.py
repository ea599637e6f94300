"""Drives `rankscope debug`: stop an MPI job, and get its values by rank."""

from .answers import CommandError, Frame, Line, State, Value, Visit
from .job import Job, attach, launch, open_cores

__all__ = ["CommandError", "Frame", "Job", "Line", "State", "Value", "Visit", "attach", "launch", "open_cores"]
