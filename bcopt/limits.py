"""The sizes past which bcopt refuses at once, instead of running out of memory."""

ATTRIBUTES = 1_000
CATEGORIES = 10_000
CLASSES = 1_000
SCORED_SETS = 20_000_000  # parent sets held in arrays, at about 20 bytes each
PARENT_SETS = 500_000  # those of them that become variables
MODEL_ROWS = 1_000_000
UNPACKED_BYTES = 2**30  # of a compressed file; a million rows of 100 numbers have about half
SUMMED_CELLS = 65_536  # past this, gaps back off instead of being summed out


def check(size: int, limit: int, what: str, remedy: str) -> None:
    """Refuse a size past its limit, naming the way out."""
    if size > limit:
        count = f"{size:,}" if size < 10**12 else f"about 1e{len(str(size)) - 1}"
        raise ValueError(f"Too many {what}: {count}, and the limit is {limit:,}. {remedy}")
