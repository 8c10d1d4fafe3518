"""The rules on located parts: how many there must be, and that the frame must not cut one."""

from collections.abc import Sequence

from flawline.core.inspection import Part
from flawline.core.rules import Rules


def wrong_part_count(count: int, rules: Rules) -> str | None:
    """Return in words why this number of parts rejects an image, or None if it does not.

    >>> wrong_part_count(3, Rules(min_parts=4))
    '3 of 4 parts found'
    """
    if count < rules.min_parts:
        return f"{count} of {rules.min_parts} parts found" if count else "no part found"
    if rules.max_parts is not None and count > rules.max_parts:
        return f"{count} parts found, {rules.max_parts} expected"
    return None


def cut_parts(parts: Sequence[Part]) -> list[str]:
    """Return a reason for each part that the frame cuts, and that therefore cannot be `ok`."""
    return [f"the part at {part.x:.0f}, {part.y:.0f} is cut by the frame" for part in parts if not part.whole]
