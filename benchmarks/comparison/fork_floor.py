"""The least that a fresh confined Python process for each call can cost, with no framework around it.

python -S fork_floor.py SRC SPEC, with a socket as standard input. `drivers.confined` starts three.
"""

import gc
import marshal
import os
import sys

sys.path.append(sys.argv[1])
from invocant.sandbox.confine import linux
from invocant.sandbox.confine.spec import Spec

spec = Spec(*marshal.loads(bytes.fromhex(sys.argv[2])))
scratch = os.getcwd()
linux.prepare()
compile("1", "", "exec")  # the first one sets up the compiler
gc.freeze()
while True:
    if not os.fork():
        linux.confine(spec, scratch, companions=(), tag=1)
        names = {}
        if code := os.read(0, 4096):
            exec(code, names)
            os.write(0, marshal.dumps(names["answer"]))
        os._exit(not code)
    if os.wait()[1]:
        break
