"""Runs a script in a fork of a server that has imported Ray, torch and batonpipe already.

Each of Ray's processes would spend 2 to 10 s of CPU on imports, and Ray Train starts a dozen.

    python forked.py                  serves at the path in FORK_SERVER, until its input closes
    python forked.py script.py ...    ends when the script has, whatever its exit status
"""

import contextlib
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import threading

MODULES = (
    "ray",
    "batonpipe.plugin.ray",
    "numba",
    "ray.train.torch",
    "torch._dynamo",
    "batonpipe.plugin.pytorch",
)


def ask(path):
    arguments, variables = [], dict(os.environ)
    for argument in sys.argv[1:]:  # It stands in for Ray's setup_worker.py, and takes its options.
        option, _, value = argument.partition("=")
        if option == "--serialized-runtime-env-context":
            variables |= json.loads(value).get("env_vars", {})
        elif option != "--language":
            arguments.append(argument)
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(path)
        socket.send_fds(server, [b"."], [1, 2])
        server.sendall(json.dumps([arguments, variables, os.getcwd()]).encode() + b"\n")
        server.recv(1)


def serve(path):
    gc.disable()
    for name in MODULES:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        print("ready", flush=True)
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            client, _ = listener.accept()
            if os.fork() == 0:
                listener.close()
                run(client)
                return
            client.close()
    os._exit(0)


def run(client):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    for own, given in enumerate(socket.recv_fds(client, 1, 2)[1], 1):
        os.dup2(given, own)
        os.close(given)
    sys.argv, variables, folder = json.loads(client.makefile().readline())
    os.environ.update(variables)
    os.chdir(folder)
    sys.path[0] = os.path.dirname(sys.argv[0])
    threading.Thread(target=lambda: (client.recv(1), os._exit(1)), daemon=True).start()
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    (ask if sys.argv[1:] else serve)(os.environ["FORK_SERVER"])
