"""The child process: the only place where a backend is loaded and called.

It answers each case with `step` and `check` messages, then `end`, or `lost` just before it exits.
"""

import ctypes
import faulthandler
import os
import signal
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from conformance.backends.protocol import DeviceLost
from conformance.backends.registry import create
from conformance.errors import BadInput
from conformance.reporting.record import Status
from conformance.running.checks import CaseRunner, Ending, Listener
from conformance.running.environment import describe_host

_PR_SET_PDEATHSIG = 1


def serve(connection: Connection) -> None:
    spec, settings = connection.recv()
    try:
        backend = create(spec)
        environment = describe_host() | backend.environment()
    except Exception as error:
        connection.send(("refused" if isinstance(error, BadInput) else "failed", f"{error}" or repr(error)))
        return
    connection.send(("ready", (environment, backend.memory.available())))
    listener = Listener(lambda step: connection.send(("step", step)), lambda check: connection.send(("check", check)))
    runner = CaseRunner(backend, settings, listener)
    while True:
        case, done = connection.recv()
        try:
            ending = runner.run(case, done)
        except DeviceLost as error:
            connection.send(("lost", str(error)))
            return
        except Exception:
            ending = Ending(Status.ERROR, f"a fault in the suite itself:\n{traceback.format_exc()}")
        ending.problem = backend.provenance_problem()
        connection.send(("end", ending))


def main() -> None:
    if sys.platform == "linux":  # a hung call must not outlive a supervisor that was killed
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    faulthandler.enable()
    with suppress(EOFError, ConnectionError):
        serve(Connection(int(sys.argv[1])))
    os._exit(0)  # destructors would call into a context that may be dead


if __name__ == "__main__":
    main()
