"""Runs long tasks side by side, one process for each core."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.queues import SimpleQueue
from typing import Any, Final, TypeVar

from loadaware.base.errors import ConfigError

News = TypeVar("News")
Result = TypeVar("Result")

_PROGRESS_SECONDS: Final = 0.1

# Set in each worker.
_news: "SimpleQueue[Any]"


def run_all(
    tasks: Sequence[Callable[[Callable[[News], None]], Result]], jobs: int | None, on_news: Callable[[News], None]
) -> list[Result]:
    """Each task is given a function that passes news to `on_news`."""
    jobs = min(jobs or os.cpu_count() or 1, len(tasks))
    if jobs <= 1:
        return [task(on_news) for task in tasks]

    # A fork would inherit the locks of the progress bar's thread.
    context = multiprocessing.get_context("spawn")
    news: SimpleQueue[News] = context.SimpleQueue()
    with ProcessPoolExecutor(jobs, context, _begin_work, (news,)) as pool:
        try:
            runs = [pool.submit(task, _tell) for task in tasks]
            while True:
                done, waiting = wait(runs, _PROGRESS_SECONDS, FIRST_EXCEPTION)
                for run in done:
                    run.result()
                while not news.empty():
                    on_news(news.get())
                if not waiting:
                    return [run.result() for run in runs]
        except BrokenProcessPool:
            raise ConfigError("a replay process was killed, most likely for lack of memory; try --jobs 1") from None
        finally:
            # After an error or Ctrl-C, the pool would wait for the other tasks to finish.
            for worker in multiprocessing.active_children():
                worker.terminate()


def _begin_work(news: "SimpleQueue[Any]") -> None:
    global _news
    _news = news
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _tell(news: object) -> None:
    _news.put(news)
