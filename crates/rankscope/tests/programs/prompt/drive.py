"""Drives ring.c with the Python package. The arguments are the lines of its markers."""

import math
import sys

import numpy
import rankscope

count, relaxed, receive = map(int, sys.argv[1:])

with rankscope.launch(["mpirun.openmpi", "-n", "3", "./ring"]) as job:
    assert job.size == 3
    job.trace(f"ring.c:{count}", "step", "sum", condition="step == 4")
    job.break_at(f"ring.c:{relaxed}")
    assert {rank: (it.reason, it.line) for rank, it in job.run().items()} == dict.fromkeys(
        range(3), ("breakpoint", relaxed)
    )
    assert [(it.rank, it.values) for it in sorted(job.visits, key=lambda it: it.rank)[:2]] == [
        (rank, {"step": 4, "sum": 10.5}) for rank in (0, 1)
    ]

    residual = job.value("residual")
    assert residual[0] == residual[1] == 14.5 and math.isnan(residual[2])
    assert job.value("twice(rank)") == {0: 0, 1: 2, 2: 4}
    cells = job.array("grid.cells")
    assert cells[1].tolist() == [[1, 2, 3], [4, 5, 6]]
    assert numpy.argwhere(numpy.isnan(cells[2])).tolist() == [[1, 1]]

    try:
        job.value("residuum")
        raise AssertionError("a name that is not there has a value")
    except rankscope.CommandError as error:
        assert "residual" in str(error)

    assert job.focus("where rank > 0") == [1, 2]
    assert job.next()[2].line == receive
    assert job.backtrace()[1][0].function == "main"
    assert [it.state for it in job.next().values()] == ["stopped", "running", "running"]
    job.focus()
    job.resume()
    assert {it.exit_status for it in job.resume().values()} == {0}

assert rankscope.Line([0], "residual 14.5", False) in job.output
