"""Tasks for worker processes, which cannot import a test's module."""

import os
import time


def endless(tell):
    while True:
        tell(1)
        time.sleep(0.01)


def failing(tell):
    raise ValueError("no good")


def dying(tell):
    os._exit(9)
