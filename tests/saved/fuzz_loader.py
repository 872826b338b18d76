"""Changes the kept files at random, and gives them the right checksum. Each must load, or be refused with ValueError.

    python tests/saved/fuzz_loader.py FIRST_SEED COUNT

One that loads is compiled too, and is run if it is sure to end. It may raise then, but it may not crash the process.
This is a process of its own so that its memory can be limited.
"""

import collections
import contextlib
import copy
import faulthandler
import hashlib
import io
import os
import random
import resource
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import msgpack
from saved_files import KEPT, VERSION1_CALLS, sealed, unpacked

import anfray as af

MEMORY_BYTES = 3 << 30
HANG_SECONDS = 120
ODD_VALUES = [None, True, False, 0, 1, -1, 2, 65, 2**40, 2**62, 2**63 - 1, -(2**63), 2**64 - 1, 0.5, float("nan")]
ODD_VALUES += ["", "?", "{0.real}", "\0", b"", bytes(8), [], {}, [[]], [None], msgpack.ExtType(1, b"")]


def places_in(data, role=()):
    """Each container and key, with its role, such as "the first item of a list tagged 'value'"."""
    for key in data if isinstance(data, dict) else range(min(len(data), 200)):
        is_tagged = isinstance(data, list) and isinstance(data[0], str)
        inner = (key,) if isinstance(data, dict) else (data[0], key) if is_tagged else (*role, "item")
        yield inner, data, key
        if isinstance(data[key], dict | list):
            yield from places_in(data[key], inner)


def change_structure(contents, rng):
    by_role = collections.defaultdict(list)
    for role, holder, key in places_in({"program": contents["program"], "buffers": contents["buffers"]}):
        by_role[role].append((holder, key))
    places = rng.choice(list(by_role.values()))
    (holder, key), (other, other_key) = rng.choice(places), rng.choice(places)
    match rng.randrange(8):
        case 0:
            del holder[key]
        case 1 if isinstance(holder, list):
            holder.insert(key, copy.deepcopy(holder[key]))
        case 2 | 3:
            holder[key] = copy.deepcopy(rng.choice(ODD_VALUES))
        case 4 | 5 if type(holder[key]) is int and abs(holder[key]) < 2**62:
            holder[key] += rng.choice((-2, -1, 1, 2))
        case _:  # What has the same role elsewhere is most likely to get past the first checks.
            holder[key] = copy.deepcopy(other[other_key])


def changed_file(file, rng):
    contents = unpacked(file)
    contents["program"]["code"] = ""
    if rng.random() < 0.85:
        for _ in range(rng.choice((1, 1, 1, 2, 4))):
            change_structure(contents, rng)
        return sealed(contents)
    data = bytearray(sealed(contents)[:-32])
    start = rng.randrange(len(data))
    data[start : start + rng.choice((0, 1, 1, 1, 5))] = rng.randbytes(rng.choice((0, 1, 1, 1, 5)))
    return data + hashlib.sha256(data).digest()


def outcome(seed, path):
    rng = random.Random(seed)
    file = rng.choice(sorted(KEPT.glob("version1/*.anfray")))
    path.write_bytes(data := changed_file(file, rng))
    try:
        program = af.load(path)
    except ValueError as error:
        assert type(error) is ValueError and str(error).startswith(f"{path}: ")
        return "refused"
    args, kwargs = copy.deepcopy(VERSION1_CALLS[file.stem][0])
    try:
        program.explain(*args, **kwargs)
    except af.CompileError:
        return "loaded"
    if msgpack.packb("repeat") in data:
        return "loaded"
    errors = ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError, af.DeviceError
    with contextlib.suppress(*errors), contextlib.redirect_stdout(io.StringIO()):
        program(*args, **kwargs)
    return "ran"


def main(first_seed, count):
    warnings.simplefilter("ignore")
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    counts = collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ANFRAY_CACHE_DIR"] = os.environ["ANFRAY_LOG_DIR"] = folder
        for seed in range(first_seed, first_seed + count):
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
            try:
                counts[outcome(seed, Path(folder, "changed.anfray"))] += 1
            except Exception:
                counts["failed"] += 1
                print(f"seed {seed}:\n{traceback.format_exc(limit=-4)}", flush=True)
    print(", ".join(f"{number} {name}" for name, number in counts.items()))
    return "failed" in counts


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
