"""What the tests of pictures share."""

from itertools import combinations


def drawn(ax):
    """Drawing raises if a name is parsed as mathematics."""
    ax.figure.canvas.draw()
    return ax


def words(texts):
    return [text.get_text() for text in texts]


def assert_apart(texts):
    boxes = [text.get_window_extent() for text in texts]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    page = texts[0].figure.bbox
    assert all(page.contains(*box.min) and page.contains(*box.max) for box in boxes)
