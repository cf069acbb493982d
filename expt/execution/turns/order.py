"""The order in which launches take turns, so that the machine's drift meets all of them alike."""

from collections.abc import Sequence

TURN_SECONDS = 0.05


def turn_count(window_seconds: float, shortest_turn: float) -> int:
    """Return into how many turns a window is cut. An even number cancels a steady drift."""
    count = max(round(window_seconds / max(TURN_SECONDS, shortest_turn)), 1)
    return count if count == 1 else count - count % 2


def sequence(counts: Sequence[int]) -> list[tuple[int, float]]:
    """Return each turn's launch, and the share of its window that is done when the turn ends.

    `counts` has each launch's number of turns. Passes go forwards and backwards, as in ABBA, and a
    launch with fewer turns than passes has them spread evenly over the same time.
    """
    passes, turns = max(counts), []
    for number in range(passes):
        launches = range(len(counts))
        for launch in reversed(launches) if number % 2 else launches:
            count = counts[launch]
            before, after = ((2 * n * count + passes) // (2 * passes) for n in (number, number + 1))
            if after > before:
                turns.append((launch, after / count))
    return turns
