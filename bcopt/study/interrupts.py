"""Making Ctrl-C stop a whole job, although a fit takes it for the end of its search."""

import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from bcopt.solver.solution import UNPROVED_CAUSES, UnprovedWarning

# How the warning of a fit begins, when it has kept its best structure at Ctrl-C.
_INTERRUPTED = UNPROVED_CAUSES["interrupted"]


@contextmanager
def stopping_at_ctrl_c(at_once: bool = True) -> Iterator[None]:
    """Raise KeyboardInterrupt after any Ctrl-C in the block, even one that was caught inside it.

    With `at_once` it is raised at the next warning, which a fit gives as it ends, so that a grid
    search does not go on to its next fit. Otherwise it is raised at the end of the block.
    """
    pressed = False
    show, handle = warnings.showwarning, signal.getsignal(signal.SIGINT)

    def on_signal(number: int, frame: Any) -> None:
        nonlocal pressed
        pressed = True
        signal.default_int_handler(number, frame)

    def on_warning(message: Any, category: type[Warning], *place: Any) -> None:
        nonlocal pressed
        # The signal may have gone to a solver's own handler, or to another thread.
        pressed |= issubclass(category, UnprovedWarning) and str(message).startswith(_INTERRUPTED)
        if pressed and at_once:
            raise KeyboardInterrupt
        show(message, category, *place)

    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = on_warning  # type: ignore[assignment]
        in_main_thread = threading.current_thread() is threading.main_thread()
        if in_main_thread and handle is signal.default_int_handler:
            signal.signal(signal.SIGINT, on_signal)
            stack.callback(signal.signal, signal.SIGINT, handle)
        try:
            yield
        except Exception:
            if not pressed:
                raise
    if pressed:
        raise KeyboardInterrupt
