"""Cutting an operation short at a chosen system call."""

import contextlib
import itertools
import os

import pytest


class Crash(BaseException):
    """No `except Exception` cleans up after it, as none would after a real one."""


@contextlib.contextmanager
def crashing_before(fatal, *names):
    """Counts the calls of these functions of `os` from 0, and raises `Crash` in place of the call with that number."""
    calls = itertools.count()

    def counted(real):
        def call(*args, **kwargs):
            if next(calls) == fatal:
                raise Crash
            return real(*args, **kwargs)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in names:
            patch.setattr(os, name, counted(getattr(os, name)))
        yield
