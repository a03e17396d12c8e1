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
