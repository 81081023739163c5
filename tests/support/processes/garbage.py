"""Tunes the garbage collector of the tests' Python processes."""

import gc


def collect_garbage_less_often():
    """The default is a collection every 700 new objects. Forks inherit the setting."""
    gc.set_threshold(50_000)
