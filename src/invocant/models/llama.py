"""The process that holds the embedded model.

llama.cpp cannot be interrupted in a batch, does not survive a fork and aborts on some files, so it runs apart.
It reads its settings from standard input, prints its address, and ends when standard input closes.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path


def _exit_when_input_ends() -> None:
    sys.stdin.read()
    os._exit(0)


def main() -> None:
    import xllamacpp

    file, window, template, key = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_when_input_ends).start()
    params = xllamacpp.CommonParams()
    params.model.path = file
    params.n_ctx = window
    params.n_parallel = 1
    params.n_batch = 256  # a dropped request is noticed between batches
    params.cache_ram_mib = 0  # or old prompts pile up to 8 GB; the start shared with the last one is still reused
    if template:
        params.chat_template = Path(template).read_text("utf-8")
    params.hostnames = ["127.0.0.1"]
    params.api_keys = [key]
    params.ui = False
    params.endpoint_slots = False
    params.verbosity = 1  # errors only
    try:
        server = xllamacpp.Server(params)
    except RuntimeError:
        time.sleep(1)  # another thread writes the cause to the log
        os._exit(1)
    print(server.listening_address, flush=True)
    threading.Event().wait()


if __name__ == "__main__":
    main()
