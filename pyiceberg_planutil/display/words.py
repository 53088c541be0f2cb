"""Numbers and users' text, as people read them."""

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


def size(count: float) -> str:
    """Return bytes to about three digits.

    >>> [size(count) for count in (0, 1023, 1536, 2**20 - 1, 2**27)]
    ['0 B', '1023 B', '1.5 KiB', '1 MiB', '128 MiB']
    """
    number, power = count, 0
    while round(number) >= 1024 and power < len(_UNITS) - 1:
        number /= 1024
        power += 1
    return f"{round(number, 1 if number < 100 else 0):g} {_UNITS[power]}"


def duration(seconds: float) -> str:
    """Return a short time.

    >>> duration(0.0123), duration(12.34)
    ('12 ms', '12.3 s')
    """
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:,.1f} s"


def counted(count: int, noun: str) -> str:
    """Return a count with its noun.

    >>> counted(1, "file"), counted(2000, "file")
    ('1 file', '2,000 files')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    r"""Spell out the characters that would steer a terminal or reorder a line.

    >>> print(printable("día\x1b[2J\n"))
    día\x1b[2J\n
    """
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def shortened(text: str, most: int) -> str:
    """Cut the middle out of a long text.

    >>> shortened("abcdefghijklmnop", 9)
    'abc...nop'
    """
    kept = (most - 3) // 2
    return text if len(text) <= most else f"{text[:kept]}...{text[-kept:]}"


def listed(items: list[str], most: int, total: int | None = None) -> str:
    """Join the first few of some items, which may themselves be the first of `total`.

    >>> listed(["a", "b", "c", "d"], most=2)
    'a, b, ... 2 more'
    """
    left_out = (total or len(items)) - most
    shown = ", ".join(items[:most])
    return f"{shown}, ... {left_out:,} more" if left_out > 0 else shown
