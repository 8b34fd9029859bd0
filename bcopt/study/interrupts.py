"""Making Ctrl-C stop a whole job, although a fit takes it for the end of its search."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from bcopt.predictor import ONE_OF_MANY


@contextmanager
def stopping_at_ctrl_c() -> Iterator[None]:
    """Raise KeyboardInterrupt after any Ctrl-C in the block, even one that was caught inside it.

    A fit whose status is "interrupted" raises it as soon as it has kept its result, so that a grid
    search does not go on to its next fit. For other code it is raised at the end of the block.
    """
    pressed, handle = False, signal.getsignal(signal.SIGINT)

    def on_signal(number: int, frame: Any) -> None:
        nonlocal pressed
        pressed = True
        signal.default_int_handler(number, frame)

    with ExitStack() as stack:
        stack.callback(ONE_OF_MANY.reset, ONE_OF_MANY.set(True))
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
