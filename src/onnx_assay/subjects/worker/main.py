"""A worker's loop: load one tool, then answer requests until the other end closes."""

import json
import resource
import socket
import sys
from importlib import import_module
from typing import Any

from . import wire
from .own import Own, find
from .service import Service, describe_error


def main() -> None:
    channel = socket.socket(fileno=int(sys.argv[2]))
    channel.set_inheritable(False)
    reader = channel.makefile("rb")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Crashes are expected, and leave no files.

    def fill(buffer: memoryview) -> None:
        if reader.readinto(buffer) < len(buffer):
            sys.exit()

    def send(message: Any) -> None:
        for buffer in wire.pack(message):
            channel.sendall(buffer)

    tool, search_path = sys.argv[3], json.loads(sys.argv[4])
    del sys.argv[1:]
    try:
        service = Service(_load(tool, search_path))
    except (Exception, SystemExit) as error:
        send({"problem": "error", "message": describe_error(error)})
        return
    send({})
    while True:
        send(service.answer(wire.unpack(fill)))


def _load(tool: str, search_path: list[str]) -> Any:
    if ":" in tool:
        sys.path[:0] = search_path
        return Own(find(tool))
    adapter = import_module(f"..adapters.{tool}", __package__)
    import_module(adapter.ABOUT.module)
    return adapter
