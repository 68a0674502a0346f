"""Whether other threads may have drawn random numbers during a stretch of this one."""

import sys
import threading
import time
import types

_NEVER_DRAW = frozenset({"torch", *sys.stdlib_module_names})


def others_progress() -> dict[int, object]:
    """It stays equal while the program's other threads sleep. Those that only serve torch are left out."""
    frames, progress = sys._current_frames(), dict[int, object]()
    for thread in threading.enumerate():
        if thread.ident in frames and thread is not threading.current_thread():
            assert thread.ident is not None
            if not (thread.daemon and _only_serves(frames[thread.ident])):
                progress[thread.ident] = _time_spent(thread.ident)
    return progress


def _only_serves(frame: types.FrameType | None) -> bool:
    while frame is not None and str(frame.f_globals.get("__name__")).partition(".")[0] in _NEVER_DRAW:
        frame = frame.f_back
    return frame is None


def _time_spent(thread: int) -> object:
    try:
        return time.clock_gettime_ns(time.pthread_getcpuclockid(thread))
    except (AttributeError, OSError):  # There is no such clock, so it counts as having run.
        return object()
