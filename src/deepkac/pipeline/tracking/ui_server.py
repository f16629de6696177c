"""The process that serves MLflow's user interface."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException

from deepkac.core.checks import whole_number
from deepkac.core.errors import DeepkacError, InputError
from deepkac.core.training.signals import Interrupted, StopRequest
from deepkac.pipeline.terminal import say

_HOST = "127.0.0.1"
_NO_JOBS = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}  # nine processes that the interface does not need


def require_free(port: int) -> None:
    try:
        socket.create_server((_HOST, whole_number("--port", port, most=65535))).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise InputError(f"Cannot use port {port}: {cause}. Choose another with --port.") from error


@contextmanager
def serving(port: int, environment: dict[str, str]) -> Iterator[str]:
    """Yield the address once it answers, then serve until a signal comes."""
    say("MLflow is starting.")
    words = [sys.executable, "-P", "-m", "mlflow", "ui", "--host", _HOST, "--port", str(port)]
    words += ["--workers", "1", "--uvicorn-opts=--log-level=critical"]  # or tracebacks bury the links
    with subprocess.Popen(words, env=_NO_JOBS | os.environ | environment) as server:
        stop = StopRequest(lambda signum: server.terminate())
        with stop.listening():
            while server.poll() is None and not _answers(port):
                time.sleep(0.1)
            if server.poll() is not None:
                raise _ending(stop, server)
            try:
                yield f"http://{_HOST}:{port}"
                server.wait()
            finally:
                server.terminate()
    raise _ending(stop, server)


def _ending(stop: StopRequest, server: subprocess.Popen[bytes]) -> BaseException:
    if stop.signum:
        return Interrupted(stop.signum)
    return DeepkacError(f"MLflow's server ended with status {server.returncode}. See its messages above.")


def _answers(port: int) -> bool:
    with suppress(OSError, HTTPException), closing(HTTPConnection(_HOST, port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False
