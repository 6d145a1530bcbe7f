"""The ways in which work ends early."""

STRICT_VARIABLE = "REDUCE_STRICT"  # with it, an exception of ours ends the job with its traceback


class BadInput(Exception):
    """Something that the user has to correct. The message is one line: the cause, then the remedy."""


class Cancelled(Exception):
    """Nobody is waiting for this result any more."""


def first_line(error: object, limit: int = 200) -> str:
    """Return the first line of another library's message, short enough to quote in one of ours."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return shortened(lines[0], limit) if lines else type(error).__name__


def shortened(message: str, limit: int = 200) -> str:
    """Cut out the middle, since a long message tends to end with its reason."""
    if len(message) <= limit:
        return message
    start, end = message[: limit // 2 - 5], message[-limit // 2 :]
    return f"{start.rpartition(' ')[0] or start} ... {end.partition(' ')[2] or end}"


def own_fault(error: Exception) -> str:
    return (
        f"a fault of reduce, not of the model or the compiler ({type(error).__name__}: {first_line(error)})"
    )
