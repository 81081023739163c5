"""Replays a trace of node faults on the lab, once with Drover responding and once with `kubectl drain`.

Read `running.py` first. `player.py` plays the trace, and `evaluation.py` judges the response.
"""
