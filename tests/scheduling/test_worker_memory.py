"""Workers whose library never gives memory back are kept within --worker-memory."""

import itertools
import os

import psutil
import pytest

from conformance.backends.cpu import CpuBackend
from tests.scheduling.faulty import marker
from tests.scheduling.rig import Rig, eventually
from tests.support import conformance

HOARD = 200 << 20


class Hoarding(CpuBackend):
    """Keeps a block for each operation that it has met, and logs which workers are alive at each case."""

    name = "hoarding"

    def __init__(self):
        self._kernels = {}
        marker(f"pid-{os.getpid()}").touch()

    def finish(self, case):
        if case.op not in self._kernels:
            # However slowly they start, the workers then grow together.
            eventually(lambda: len(started()) >= int(marker("starters").read_text()))
            self._kernels[case.op] = b"\1" * HOARD
        with marker("log").open("a") as log:
            print(case.op, os.getpid(), sum(map(psutil.pid_exists, started())), file=log)


def started():
    return [int(path.name.removeprefix("pid-")) for path in marker("").glob("pid-*")]


def run(folder, vectors, starters, *flags):
    """For each case, in the order that they finished: the operation, its process, and the workers alive."""
    rig = Rig(folder, *vectors)
    rig.mark("starters", str(starters))
    status, output = rig.run("--backend", f"{__name__}:Hoarding", *flags)
    assert status == 0, output
    log = [line.split() for line in (folder / "log").read_text().splitlines()]
    assert list(rig.statuses.values()) == ["pass"] * len(log)
    return [(op, int(pid), int(alive)) for op, pid, alive in log]


def gemms(count):
    return {"id": "gemm", "sweep": {"k": {"from": 1, "to": count}}}


@pytest.mark.parametrize(("limit", "processes"), [(0.3, 2), (2, 1)])
def test_a_worker_starts_afresh_only_when_an_earlier_operation_takes_it_over_the_limit(tmp_path, limit, processes):
    transposes = {"id": "moved", "op": "transpose", "permutation": [1, 0], "sweep": {"input.shape": [[2, 3], [4, 5]]}}
    log = run(tmp_path, [gemms(3), transposes], 1, "--workers", 1, "--worker-memory", limit)
    assert len(log) == 5
    assert len({pid for _, pid, _ in log}) == processes


def test_a_worker_that_holds_more_than_its_share_starts_afresh_once_for_each_type(tmp_path):
    mixed = gemms(3) | {"sweep": {"k": [1, 2, 3], "dtype": ["float32", "float64"]}}
    pids = [pid for _, pid, _ in run(tmp_path, [mixed], 1, "--workers", 1, "--worker-memory", 0.2)]
    assert [len(list(same)) for _, same in itertools.groupby(pids)] == [3, 3]


@pytest.mark.parametrize(("limit", "starters", "left"), [(0.001, 1, 1), (0.3, 3, 1), (0.55, 3, 2), (2, 3, 3)])
def test_as_many_workers_go_on_as_fit(tmp_path, limit, starters, left):
    log = run(tmp_path, [gemms(400)], starters, "--workers", 3, "--worker-memory", limit)
    assert len(log) == 400
    assert {alive for _, _, alive in log[-20:-10]} == {left}


@pytest.mark.parametrize("limit", ["0", "-1", "nan", "lots"])
def test_a_limit_that_is_no_size_is_refused(tmp_path, limit):
    status, output = Rig(tmp_path, "plain").run("--worker-memory", limit)
    assert status == 2
    assert f"--worker-memory {limit}" in output.replace(".0", "")


def test_explore_keeps_to_the_limit_without_starting_afresh_for_each_operation(tmp_path):
    (tmp_path / "starters").write_text("1")
    flags = ("--op", "reduce", "--op", "transpose", "--cases", 12, "--workers", 3, "--worker-memory", 0.001)
    ran = conformance(
        "explore", "--backend", f"{__name__}:Hoarding", "-o", tmp_path / "out", *flags, FAULTS=str(tmp_path)
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    ops, pids, _ = zip(*(line.split() for line in (tmp_path / "log").read_text().splitlines()), strict=True)
    assert (len(ops), len(set(ops)), len(set(pids))) == (12, 2, 1)
