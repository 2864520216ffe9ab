"""A job's program with a known fault: slow_job.py spin THREADS [pinned] [SECONDS] | lock | blocked"""

import hashlib
import os
import sys
import threading
import time


def spin(until):
    block = bytes(2**20)
    while time.monotonic() < until:
        hashlib.sha256(block)  # this lets go of the interpreter's lock, so the threads really run side by side


def main(kind, *arguments):
    if kind == "spin":
        if "pinned" in arguments:
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        seconds = [float(word) for word in arguments[1:] if word != "pinned"] or [900]
        for _ in range(int(arguments[0])):
            threading.Thread(target=spin, args=(time.monotonic() + seconds[0],)).start()
    elif kind == "lock":
        lock = threading.Lock()
        lock.acquire()
        lock.acquire()
    else:
        # posix_spawn holds its caller in the kernel until the child has opened the pipe, which nobody writes to.
        pipe = f"pipe-{os.getpid()}"
        os.mkfifo(pipe)
        os.posix_spawn("/bin/true", ["true"], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, pipe, os.O_RDONLY, 0)])


if __name__ == "__main__":
    main(*sys.argv[1:])
