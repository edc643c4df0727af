"""Records and refuses every look-up of, or contact with, an address other than loopback."""

import os
import socket
import sys
from pathlib import Path

LOCAL = {"127.0.0.1", "::1", "localhost", socket.gethostname(), "", None}


def note(line):
    """Appends a line to the log that the test reads."""
    with Path(os.environ["CONTACTS"]).open("a") as log:
        log.write(line + "\n")


def hook(event, arguments):
    """Logs and refuses a socket call to any host but this one."""
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in LOCAL:
        note(f"{event} {host} from {sys.argv[:1]}")
        raise OSError(f"{host} is refused")


sys.addaudithook(hook)
note(f"watching {os.getpid()}")
