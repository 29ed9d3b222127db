"""Holding back log messages."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler


@contextmanager
def held_back(*packages: str, is_dropped: bool = False) -> Iterator[None]:
    """Delay these packages' log messages until the block succeeds, and drop them if it fails.

    So the user is never told of work that was then undone. If `is_dropped`, they are never shown.
    """
    loggers = [logging.getLogger(f"matexplore.{package}") for package in packages]
    handler = BufferingHandler(sys.maxsize)
    for logger in loggers:
        logger.addHandler(handler)
        logger.propagate = False
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
            logger.propagate = True
    if is_dropped:
        return
    for message in handler.buffer:
        logging.getLogger("matexplore").handle(message)
