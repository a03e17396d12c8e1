"""One spelling for each number, so that fingerprints compare exact values."""


def canonical(text: str) -> str:
    """``1.50``, ``15e-1`` and ``0.15E+1`` all give ``15e-1``.

    Only the text is handled, so no precision is lost and ``1e999999999`` costs its eleven bytes.
    """
    mantissa, _, exponent = text.lower().partition("e")
    whole, _, fraction = mantissa.partition(".")
    digits = (whole + fraction).lstrip("-0")
    significant = digits.rstrip("0")
    if not significant:
        return "0"
    power = int(exponent or 0) - len(fraction) + len(digits) - len(significant)
    return f"{'-' if text[0] == '-' else ''}{significant}e{power}"


class _Integers(dict[str, tuple[int, str]]):
    """JSON integers as a fingerprint writes them. Finding one here runs no Python code."""

    def __missing__(self, text: str) -> tuple[int, str]:
        written = 0, (text + "e0" if text[-1] != "0" else canonical(text))
        if len(text) <= 4:  # Only 11,000 integers are this short, so the cache stays small.
            self[text] = written
        return written


parse_int = _Integers().__getitem__


def parse_float(text: str) -> tuple[int, str] | bytes:
    """A plain decimal as a fingerprint writes it. Any other is left as bytes, for canonical()."""
    whole, _, fraction = text.partition(".")
    if text[0] != "-" and text[-1] != "0" and fraction.isdigit():
        return 0, f"{(whole + fraction).lstrip('0')}e-{len(fraction)}"
    return text.encode()
