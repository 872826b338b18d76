"""The stages of pipeline.yaml."""


def scale(values, factor):
    return values * factor


def repeat(values, rounds, negate, limit, options):
    count = 0
    while count < (rounds if limit is None else limit):
        values = values * options["factors"]
        count += 1
    return -values if negate else values, count


def merge(first, second):
    return {"a": first["a"], "b": second["b"]}, {"both": first["a"] + second["b"]}


def announce(label):
    print("label:", label)
