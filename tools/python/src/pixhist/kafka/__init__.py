"""The parts of `python -m pixhist kafka`, which need the extra `kafka`. None is public.

    _topic -> _ev44 -> _framer -> _daemon -> _results
           -> _runs ->

_bridge joins them in one thread. Whatever spoils the daemon's sum has one remedy: the bridge reads
the run from the broker again.
"""
