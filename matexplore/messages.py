"""Holding back log messages."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler


@contextmanager
def held_back(*packages: str, is_dropped: bool = False) -> Iterator[None]:
    """These packages' messages wait for the block to succeed, and so tell of nothing undone."""
    loggers = [logging.getLogger(f"matexplore.{package}") for package in packages]
    held = BufferingHandler(sys.maxsize)
    for logger in loggers:
        logger.addHandler(held)
        logger.propagate = False
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(held)
            logger.propagate = True
    for message in [] if is_dropped else held.buffer:
        logging.getLogger("matexplore").handle(message)
