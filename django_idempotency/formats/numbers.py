"""One spelling for each number, so that fingerprints compare exact values."""


def canonical(text: str) -> str:
    """``1.50``, ``15e-1`` and ``0.15E+1`` all give ``15e-1``.

    Only the text is handled, so no precision is lost and ``1e999999999`` costs its eleven bytes.
    """
    if text.isdigit() and (digits := text.rstrip("0")):  # Most numbers are plain integers.
        return f"{digits}e{len(text) - len(digits)}"
    mantissa, _, exponent = text.lower().partition("e")
    whole, _, fraction = mantissa.partition(".")
    trimmed = (whole + fraction).rstrip("0")
    if not (digits := trimmed.lstrip("-0")):
        return "0"
    power = len(whole) - len(trimmed) + (int(exponent) if exponent else 0)
    return f"-{digits}e{power}" if text[0] == "-" else f"{digits}e{power}"
