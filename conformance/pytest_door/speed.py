"""A timing run."""

import pytest

from conformance.errors import BadInput
from conformance.pytest_door.base import Door
from conformance.running.options import RunOptions


class TimingRun(Door):
    def __init__(self, config: pytest.Config, options: RunOptions, runs: bool) -> None:
        raise BadInput("there are no timing cases")
