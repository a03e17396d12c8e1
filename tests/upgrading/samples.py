"""Seeded request bodies, well and badly formed, whose fingerprints test_golden.py pins."""

from random import Random

JSON, FORM = "application/json", "application/x-www-form-urlencoded"
FORM_PIECES = [*"ab=&&+%%\\xu4é\n", "%41", "%c3%A9", "%FF", "%5C", "%2B", "%00", "%4", "\\N", "key"]


def pick(random, choices):
    return choices[
        int(random.random() * len(choices))
    ]  # Only random() is the same in every Python.


def several(random, choices, most):
    return "".join(pick(random, choices) for _ in range(pick(random, range(most + 1))))


def number(random):
    digits = [pick(random, "0019") + several(random, "0015", 4) for _ in range(3)]
    fraction = pick(random, ["", "." + digits[1]])
    exponent = pick(random, ["", "", "", pick(random, ["e", "E", "e-", "E+"]) + digits[2]])
    return pick(random, ["", "", "-"]) + str(int(digits[0])) + fraction + exponent


def document(random, depth=0):
    kind = pick(random, "[{" if depth == 0 else "[{nnns" if depth < 3 else "nns")
    if kind == "n":
        return number(random)
    if kind == "s":
        odd = ["NaN", "-Infinity", "1e" + "9" * 5000, "1" + "0" * 200, '[0,"1e0"]']
        return pick(random, [*odd, "null", "true", '"é"', r'"\ud800"', '"1"'])
    items = [document(random, depth + 1) for _ in range(pick(random, range(5)))]
    if kind == "[":
        return f"[{', '.join(items)}]"
    names = ["a", "b", "é", "key", "ignored"]
    return "{" + ",".join(f'"{pick(random, names)}":{item}' for item in items) + "}"


def multipart(random):
    def part():
        file = pick(random, ["", "", '; filename="a.txt"', '; filename=""'])
        head = f'Content-Disposition: form-data; name="{pick(random, ["a", "key"])}"{file}'
        return f"--edge\r\n{head}\r\n\r\n{several(random, FORM_PIECES, 60)}\r\n"

    return "".join(part() for _ in range(pick(random, range(8)))) + "--edge--\r\n"


def samples(seed, count):
    """Gives a body, its content type and a query string."""
    random = Random(seed)
    for offset in range(3):  # Long values are decoded in pieces, which must not split an escape.
        yield b"a=" + b"x" * offset + b"%41" * 30_000, FORM, ""
    for _ in range(count):
        text, content_type = pick(
            random,
            [
                *[
                    (document(random), each)
                    for each in (JSON, JSON, "a/b+json", "text/plain", FORM)
                ],
                *[(several(random, FORM_PIECES, 60), FORM)] * 2,
                (multipart(random), "multipart/form-data; boundary=edge"),
            ],
        )
        charset = pick(random, ["", "", "", "; charset=latin-1", "; charset=utf-16"])
        body = text.encode(pick(random, ["utf-8"] * 6 + ["utf-8-sig", "utf-16"]))
        query = several(random, FORM_PIECES, 6).encode().decode("latin-1")
        yield body[: pick(random, [None] * 9 + [-1])], content_type + charset, query
