"""Starts a fresh process for each training function, without importing PyTorch for each.

A server has done the imports and nothing else, and forks. That of `multiprocessing` would run the
caller's main script again in each process, and fails under a long TMPDIR.
"""

import atexit
import faulthandler
import gc
import importlib
import io
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path

from study.core.crash_dumps import DUMP_VARIABLE
from study.core.user_code.own_files import PACKAGE

_START = "import sys; sys.path.insert(0, {!r}); from {} import serve; del sys.path[0]; serve({})"
_POLL_SECONDS, _DUMP_SECONDS = 0.02, 0.2
_idle: list[tuple[socket.socket, "subprocess.Popen[bytes]"]] = []


class OwnProcess:
    """Calls `target` in a process that has this one's output and environment variables.

    The process, and all that it has started, ends at `end` or with this process.

    Args:
        preloaded: An installed module that the server imports first, since many calls need it.
        search_path: The process's `sys.path`.
        forks: Without it, the server makes the call itself, and the next call needs a new one.

    Attributes:
        connection: The other end of the connection that `target` gets.
    """

    def __init__(
        self,
        target: Callable[[Connection], None],
        preloaded: str,
        search_path: list[str],
        forks: bool,
    ) -> None:
        self._socket, self._server = _idle.pop() if _idle else _new_server()
        if self._server.poll() is not None:
            self._socket, self._server = _new_server()
        (ours, theirs), (lifeline, self._lifeline) = socket.socketpair(), os.pipe()
        with theirs:
            socket.send_fds(self._socket, [b"."], [theirs.fileno(), lifeline, 1, 2])
        os.close(lifeline)
        self.connection = Connection(ours.detach())
        self.connection.send(
            (preloaded, dict(os.environ), search_path, forks, pickle.dumps(target))
        )
        try:
            self._group: int = self.connection.recv()
        except EOFError:
            raise RuntimeError("A process for the function could not be started.") from None

    def has_ended(self, patience: float = 0) -> bool:
        """Whether it has ended. Processes that it started may still hold the connection open."""
        return self._server.poll() is not None or bool(wait([self._socket], patience))

    def end(self) -> int:
        """Returns its exit status, which is negative if a signal ended it."""
        with suppress(OSError):
            os.killpg(self._group, signal.SIGKILL)
        self.connection.close()
        os.close(self._lifeline)
        if status := self._socket.recv(16):
            _idle.append((self._socket, self._server))
            return int(status)
        self._socket.close()
        return self._server.wait()


def _new_server() -> tuple[socket.socket, "subprocess.Popen[bytes]"]:
    ours, theirs = socket.socketpair()
    start = _START.format(str(Path(PACKAGE).parent), __name__, theirs.fileno())
    with theirs:
        return ours, subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", start],
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            process_group=0,
        )


def serve(descriptor: int) -> None:
    """The server's loop. It ends when the process that started it does."""
    requests = socket.socket(fileno=descriptor)
    requests.set_inheritable(False)
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        connection, (lifeline, *streams) = Connection(descriptors[0]), descriptors[1:]
        for number, stream in enumerate(streams, 1):
            os.dup2(stream, number)
            os.close(stream)
        preloaded, variables, sys.path[:], forks, pickled = connection.recv()
        gc.disable()
        target = pickle.loads(pickled)
        with suppress(Exception):  # The call will report it.
            importlib.import_module(preloaded)
        gc.freeze()
        gc.enable()
        if not forks or not (process := os.fork()):
            if forks:
                requests.close()
            _become_script(variables, lifeline)
            connection.send(os.getpid())
            _exit_after(target, connection)
        connection.close()
        os.close(lifeline)
        with suppress(OSError):
            requests.sendall(b"%d" % _exit_status(process, requests))
    os._exit(0)


def _exit_status(process: int, requests: socket.socket) -> int:
    while not (ended := os.waitpid(process, os.WNOHANG))[0]:
        if wait([requests], _POLL_SECONDS):
            # The caller has died. A process that is stuck in C code cannot end itself.
            time.sleep(_DUMP_SECONDS)
            os.killpg(process, signal.SIGKILL)
    return os.waitstatus_to_exitcode(ended[1])


def _become_script(variables: dict[str, str], lifeline: int) -> None:
    os.setpgid(0, 0)
    os.environ.clear()
    os.environ.update(variables)
    # A job on a cluster holds SIGTERM back from all its processes.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def end_with_parent() -> None:
        os.read(lifeline, 1)
        with suppress(OSError, KeyError), Path(variables[DUMP_VARIABLE]).open("a") as dump:
            faulthandler.dump_traceback(dump)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _exit_after(target: Callable[[Connection], None], connection: Connection) -> None:
    target(connection)
    # Python's own exit would also take all libraries apart, which needs a second.
    atexit._run_exitfuncs()
    for file in (found for found in gc.get_objects() if issubclass(type(found), io.IOBase)):
        with suppress(OSError, ValueError):
            file.flush()
    os._exit(0)
