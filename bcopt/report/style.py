"""What the pictures share: colours, plain labels and new axes."""

from typing import TYPE_CHECKING, Any

from bcopt.arguments import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, ORANGE, RED, GREY, INK = "#2b6cb0", "#dd8a2e", "#c53030", "#8a94a0", "#1a202c"

# Without these, matplotlib reads "$x$" as mathematics.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}

_LONGEST = 36  # letters; longer names would crowd the picture out


def caption(name: Any) -> str:
    """A name on one line. A long one loses its middle, since names often differ at the end."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    half = _LONGEST // 2
    return text if len(text) <= _LONGEST else f"{text[:half]}…{text[1 - half :]}"


def short_number(value: float) -> str:
    """Three digits. What falls short of 1 by more than rounding error must not read as certain."""
    if 0.999 < value < 1 - 1e-12:
        return "0.999"
    return f"{value:.3g}".replace("inf", "∞")


def new_axes(width: float = 5.5, height: float = 3.6) -> "Axes":
    """Axes on a new figure of this many inches."""
    pyplot = require("matplotlib.pyplot", "plot")
    ax = pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax
