"""Bytes that declare huge lengths, nest deeply or expand greatly, and ways to plant them."""

import json

import msgpack

MARK = "\x01?"


def msgpack_shapes(size):
    """Each takes at most about `size` bytes."""
    huge = [bytes([marker]) + b"\xff" * 4 for marker in b"\xc6\xc9\xdb\xdd\xdf"]
    nested = [b"\x91", b"\x81\xa1a", b"\xdc\xff\xff", b"\xde\xff\xff\xa0"]
    # Lengths that each fit what is left, and together do not.
    nested += [b"\xdd" + (size // 2).to_bytes(4), b"\xdf" + (size // 4).to_bytes(4) + b"\xa0"]
    wide = [b"\x80", b"\x90", b"\x91" * 20 + b"\x90", b"\xd4\x05\x00", b"\xd6\xff\0\0\0\0", b"\x01"]
    return [
        *huge,
        *(level * (size // len(level)) + b"\xc0" for level in nested),
        *(b"\xdd" + (size // len(item)).to_bytes(4) + item * (size // len(item)) for item in wide),
        msgpack.packb("\U0001f600" + "x" * size),
        b"\xc7\x0c\xff" + b"\x3b\x9a\xc9\xff" + b"\x7f" + b"\xff" * 7,  # a time beyond any calendar
    ]


def json_shapes(size):
    wide = [b"{}", b"[]", b"[" * 20 + b"]" * 20, b"1", b'"a"', b'{"":{}}']
    return [
        b"[" * size,
        b"[" * (size // 2) + b"]" * (size // 2),
        b'{"a":' * (size // 6) + b"1" + b"}" * (size // 6),
        *(b"[" + b",".join([item] * (size // (len(item) + 1))) + b"]" for item in wide),
        b"{" + b",".join(b'"%d":[]' % n for n in range(size // 13)) + b"}",
        '"\U0001f600'.encode() + b"\x7f" * size + b'"',
        b"9" * size,
        b"0." + b"9" * size,
        b"1e999999999",
        b'"\\ud800"',
    ]


def dump_json(value):
    return json.dumps(value).encode()


def marked(value):
    """`value` again and again, each time with `MARK` in place of another of its parts."""
    yield MARK
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from (value | {key: each} for each in marked(inner))
    elif isinstance(value, list) and value:
        yield from ([each, *value[1:]] for each in marked(value[0]))


def planted(value, shapes, dump):
    """Every shape in every part of `value`, as a function that gives its bytes."""
    blanks = [dump(each) for each in marked(value)]
    return [lambda b=b, s=s: b.replace(dump(MARK), s) for b in blanks for s in shapes]


def mutated(record, random):
    """A few bytes changed, with a liking for those that start or make a large length."""
    record = bytearray(record)
    for _ in range(random.randint(1, 3)):
        start = random.randrange(len(record) + 1)
        marker = random.choice(b"\xc6\xc9\xdb\xdc\xdd\xde\xdf\xce\xcf\xff\xfe").to_bytes()
        repeated = record[start : start + random.randint(1, 8)] * random.choice([2, 500, 7000])
        new = [random.randbytes(1), marker + random.randbytes(4), b"\xfe\xff\xff\xff\x0f", repeated]
        record[start : start + random.choice([0, 1, 1, 5, 10**6])] = random.choice(new)
    return bytes(record)
