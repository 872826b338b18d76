"""The pieces that programs are made of.

Every variable and expression has a kind, so that most programs get far before they raise:

    int, float, bool   exactly Python's           vec    an array of length n
    num                any scalar but a bool      mat    an array of shape (rows, n)
    cond               anything with a truth      seq    an array of one axis and any length
    index              int64, n valid positions   any    None, a scalar or an array
    pair               (vec, num)                 table  {"v": vec, "s": num}
    items              a list of floats that grows

Those with parts for Python also have a `box` (an object with a `v` and an `s`) under two names, a `bag` (a set of
ints), a `tally` (a dict of ints) and a `queue` (a deque of vecs).

In a template, `$vec` is an expression of that kind, and `$Vec` a variable: the same one throughout the template.
A line may start with its weight. Calls to `summed`, `factor`, `ordered` and `stored` are guards (guards.py).
"""


def _templates(text):
    found = []
    for line in text.strip().splitlines():
        weight, marked, rest = line.strip().partition("x ")
        found += [rest] * int(weight) if marked and weight.isdigit() else [line.strip()]
    return found


_LEAVES = {
    "int": "3x $Int \n $digit \n len($Vec)",
    "float": "3x $Float \n 0.5 \n -1.25 \n 3.0",
    "bool": "2x $Bool \n ($Int > $digit)",
    "cond": "$Bool \n 2x ($Int $compare $digit) \n ($Num $compare $digit) \n ($Vec[$at] $compare $digit)",
    "num": "4x $Num \n $Int \n $Float \n $digit \n 0.5 \n $Vec[$at]",
    "vec": "$Vec",
    "mat": "$Mat",
    "seq": "3x $Seq \n $Vec[$slice]",
    "index": "2x $Index \n np.arange(len($Vec))",
    "any": "$Any \n $Num \n $Vec \n None",
    "pair": "$Pair \n ($Vec, $Num)",
    "table": '$Table \n {"v": $Vec, "s": $Num}',
    "items": "[$Float]",
    "mask": "($Vec $compare $digit)",
    "digit": "1 \n 2 \n 0 \n 3 \n (-1) \n (-2) \n 5",
    "compare": "< \n > \n <= \n >= \n == \n !=",
    "op": "3x + \n 2x - \n 2x *",
    "at": "3x 0 \n 2x -1 \n 4x $Int % len($Vec) \n 1",
    "row": "0 \n -1 \n 2x $Int % len($Mat)",
    "slice": "1: \n :-1 \n ::2 \n ::-1 \n :$Int \n $Int: \n $Int:$Int + 2 \n 1::2 \n -2::-1 \n :0",
    "extreme": "max \n min",
}

_BRANCHES = {
    "int": """
        4x ($int $op $int)
        2x ($int % 5)
        ($int // 2)
        ($int // $int)
        ($int % $int)
        ($int & $int)
        ($int ^ $int)
        ($int >> 1)
        (-$int)
        abs($int)
        $extreme($int, $int)
        ($int if $cond else $int)
        ($int or $int)
        ($int + $bool)
        int($num)
        int($mask.sum())
        int($vec.argmax())
        len($seq)
        $seq.size
        $mat.shape[0]
        len($Items)
        sum(e * $Int for e in range($int % 4))
    """,
    "float": """
        4x ($float $op $float)
        ($float $op $int)
        ($int / 4)
        ($float / $float)
        ($float // 2)
        ($float % 1.5)
        abs($float)
        $extreme($float, $float)
        ($float if $cond else $float)
        2x float($num)
        $Items[-1]
    """,
    "bool": """
        2x ($int $compare $int)
        ($float $compare $int)
        ($int < $int <= $int)
        2x bool($cond)
        (not $cond)
        ($Any is None)
    """,
    "cond": """
        2x $bool
        3x ($num $compare $num)
        ($int % 2)
        ($cond and $cond)
        ($cond or $cond)
        $mask.any()
        $mask.all()
        $seq.size
    """,
    "num": """
        4x ($num $op $num)
        ($num / $num)
        $int
        $float
        (-$num)
        abs($num)
        ($num if $cond else $num)
        $extreme($num, $num)
        2x $vec[$at]
        $vec[$int]
        $mat[$row, $at]
        2x summed($vec).sum()
        summed($seq).sum()
        np.sum(summed($mat))
        summed($vec).mean()
        ordered($vec).$extreme()
        ordered($mat).$extreme()
        (factor($vec) @ factor($vec))
        np.float32($num)
        $Pair[1]
        $Table["s"]
    """,
    "vec": """
        5x ($vec $op $vec)
        4x ($vec $op $num)
        ($num $op $vec)
        ($vec / $num)
        ($vec // 2)
        ($vec % 3)
        ($vec ** 2)
        (-$vec)
        np.abs($vec)
        np.maximum(ordered($vec), ordered($num))
        np.where($mask, $vec, $num)
        np.where($mask, $vec, $vec)
        np.clip(ordered($vec), -2, 3)
        ($vec if $cond else $vec)
        3x $vec[::-1]
        $vec[:]
        $vec.copy()
        $vec[$index]
        stored($vec, np.$dtype).astype(np.$dtype)
        np.zeros_like($vec)
        np.ones(len($Vec), np.$dtype)
        np.cumsum($vec)
        np.sort(ordered($vec))
        np.concatenate(($vec[1:], $vec[:1]))
        2x $mat[$row]
        $mat.T[:, $row]
        summed($mat).sum(axis=0)
        ordered($mat).$extreme(axis=0)
        (factor($mat[:, $at]) @ factor($mat))
        $Pair[0]
        $Table["v"]
        (lambda e, d=$num: e $op d)($vec)
        [$vec, $vec][$int % 2]
        [np.negative, np.abs, lambda e: e + $Num][$int % 3]($vec)
    """,
    "mat": """
        2x ($mat $op $mat)
        2x ($mat $op $vec)
        ($mat $op $num)
        $mat[::-1]
        $mat[:, ::-1]
        $mat[:, $index]
        $mat.copy()
        $mat.T.copy().T
        ($mat[:, :1] $op $vec)
        ($mat - ordered($mat).max(axis=1, keepdims=True))
        np.where($mask, $mat, $num)
        ($mat if $cond else $mat)
    """,
    "seq": """
        2x $vec
        3x $seq[$slice]
        2x ($seq $op $num)
        ($seq + $seq)
        $vec[$mask]
        2x np.concatenate(($seq, $vec[$slice]))
        $mat[:, $at]
        $mat.reshape(-1)
        $mat.T.ravel()
        $mat[$slice, $slice].flatten()
        summed($mat).sum(axis=1)
        (factor($mat) @ factor($vec))
        np.arange($int % 5)
        np.full($int % 4, $float)
        np.array([$num, $num])
        np.array($Items)
        2x TOTALS
    """,
    "index": """
        $index[::-1]
        $index[$index]
        ($index // 2)
        np.argsort($vec, kind="stable")
    """,
    "mask": """
        3x ($vec $compare $num)
        ($vec $compare $vec)
        ($mask & $mask)
        (~$mask)
    """,
    "any": """
        $num
        $vec
        $mat
        $int
        ($num if $Any is None else $Any + 1)
    """,
    "pair": "($vec, $num) \n ($pair if $cond else $pair)",
    "table": '{"v": $vec, "s": $num}',
    "items": "[$float, $float] \n [e * $Float for e in range($int % 3 + 1)]",
}

LEAVES = {kind: _templates(text) for kind, text in _LEAVES.items()}
BRANCHES = {kind: _templates(text) for kind, text in _BRANCHES.items()}

STATEMENTS = _templates("""
    3x $Int = $int
    2x $Int $op= $int
    2x $Float = $float
    $Bool = $bool
    4x $Num = $num
    2x $Num $op= $num
    6x $Vec = $vec
    2x $Mat = $mat
    4x $Seq = $seq
    4x $Any = $any
    2x $Pair = $pair
    2x $Vec, $Num = $pair
    $Table = $table
    2x $Table["v"] = $vec
    2x $Table["s"] $op= $num
    $Table["v"] $op= $digit
    3x $Items.append($float)
    $Items[-1] = $float
    a, b = b, a
    2x $Vec $op= $vec
    $Vec $op= $digit
    $Vec $op= $num
    $Mat $op= $vec
    $Seq $op= $digit
    3x $Vec[$at] = stored($num, $Vec.dtype)
    $Vec[$at] $op= $Vec[$at]
    $Vec[:] = stored($vec, $Vec.dtype)
    $Vec[1:] = stored($vec[:-1], $Vec.dtype)
    $Vec[:-1] $op= $Vec[1:]
    $Vec[::-1] = $Vec
    $Vec[$slice] = stored($num, $Vec.dtype)
    $Seq[$slice] = stored($num, $Seq.dtype)
    $Vec[$index] = stored($vec, $Vec.dtype)
    $Vec[$index] += $Vec
    $Vec[$mask] = stored($num, $Vec.dtype)
    np.add.at($Vec, $index, 1)
    np.add($vec, $Vec, out=$Vec)
    $Mat[$row] = stored($vec, $Mat.dtype)
    $Mat[$row, $at] = stored($num, $Mat.dtype)
    $Mat[$slice, $slice] $op= 2
    $Mat[:, ::-1] = $Mat
    $mat.reshape(-1)[$slice] = 1
    $vec[$slice] = 2
    TOTALS[$int % 3] += $num
    2x print($int, $num)
    print($seq)
    print($Any)
    print(f"{$Int} and {$Float:.2f}", $bool, sep="|")
    assert $cond or $cond, "neither"
""")

# What optimisations look for: stencils, buffers that take turns, loops over elements, and reads around a write.
IDIOMS = _templates("""
    2x $Vec[1:-1] = stored($Vec[:-2] $op $Vec[2:], $Vec.dtype)
    $Mat[1:, 1:] = stored($Mat[:-1, 1:] $op $mat[1:, :-1], $Mat.dtype)
    $Mat[1:-1] $op= $Mat[:-2] - $Mat[2:]
    2x new = $Vec.copy(); new[1:] $op= $Vec[:-1]; $Num = ordered(np.abs(new - $Vec)).max(); $Vec[:] = new
    new = $Mat.copy(); new[:, 1:] $op= $Mat[:, :-1]; $Mat[...] = new
    2x new = stored($Vec $op $vec, $Vec.dtype); $Vec[:] = new; a = new
    new = stored($Vec[1:] $op $digit, $Vec.dtype); $Num = summed($vec).sum(); $Vec[1:] = new
    2x new = $vec * 2; $Vec[$at] = $digit; b = new + $vec
    new = $vec + 1; old = new; new $op= $digit; $Vec = old
    new = $vec + 1; old = new[::-1]; new[$at] = $digit; $Vec = old $op new
    old = $Vec[$at]; $vec[:] = $digit; $Num = old + $Vec[$at]
    old = summed($Vec).sum(); $vec[$at] += 1; $Num = summed($Vec).sum() - old
    $Vec[0], $Vec[-1] = $Vec[-1], $Vec[0]
    $Mat[[0, -1]] = $Mat[[-1, 0]]
    2x for z in range(1, len($Vec)): $Vec[z] = stored($vec[z - 1] $op $Num, $Vec.dtype)
    2x for z in range(len($Vec)): $Vec[z] = stored(a[z] $op b[z], $Vec.dtype)
    for z in range(len($Vec) + $digit): $Vec[z] += 1
    for z in range(len($Vec)): $Vec[$Index[z]] $op= $Vec[z]
    for z in range(len($Vec)): $Num = $Num + $Vec[z]
    for z in range(len($Mat)): $Mat[z] $op= $Mat[z - 1]
    for z in range(len($Vec)): $Mat[$row, z] = stored($Vec[z] if $Vec[z] > 0 else $Num, $Mat.dtype)
""")

LOOPS = _templates("""
    3x for $counter in range($int % 4):
    2x for $counter in range(len($Vec)):
    for $Int in range($int % 5, -1, -2):
    for $counter in range(2):
    for $Num in $vec:
    for $Vec in $mat:
    for $counter, $Num in enumerate($seq[:4]):
    for $Vec in ($vec, $vec):
""")

# How each local variable starts. A program has a few of them, beside its parameters.
LOCALS = {
    "j": "int",
    "p": "bool",
    "t": "num",
    "c": "vec",
    "w": "mat",
    "q": "seq",
    "u": "any",
    "pair": "pair",
    "table": "table",
    "items": "items",
}


# For programs that do not compile whole. `meddle` and its like are in `programs.PYTHON_PRELUDE`.
PYTHON_LOCALS = {
    "box": ("box", "Box(a, s)"),
    "same": ("box", "box"),
    "bag": ("bag", "set()"),
    "tally": ("tally", "{}"),
    "queue": ("queue", "collections.deque([b], 3)"),
}

PYTHON_STATEMENTS = _templates("""
    4x meddle($Vec)
    2x $Vec = meddled($vec)
    2x $Int = opaque($int)
    2x $Num = opaque($num)
    2x meddle(TOTALS)
    2x $Float = $float * SCALE
    2x rescale()
    3x $Box.v = $vec
    3x $Box.s $op= $num
    2x $Box.v[$Int % len($Vec)] = stored($num, $Box.v.dtype)
    3x $Vec = $Box.v
    2x $Num = $Box.s
    2x $Box.turn()
    $Box = Box($vec, $num)
    2x $Bag.add($int % 7)
    $Bag.discard($int % 7)
    $Int = len($Bag) + ($int % 7 in $Bag)
    2x $Tally[$Int % 3] = $Tally.get($Int % 3, 0) + $int
    $Int = $Tally[$int % 3]
    2x $Queue.append($Vec)
    2x $Vec = $Queue[0]
    $Queue[-1] $op= $digit
    $Int = sum(e for e in counted($int % 4))
    $Vec = next(reflections($Vec))
""")

PYTHON_LOOPS = _templates("""
    2x for $counter in counted($int % 4):
    for $Vec in reflections($Vec):
    for $counter in sorted($Bag):
    2x for $counter, $Num in zip(range(1, 9, 2), $Vec):
    for $counter in reversed(range($int % 5)):
""")

# Statements that are likely to raise, or to stop a loop's piece in some of its trips.
RISKS = _templates("""
    2x $Int = $int // ($Int % 3)
    2x $Num = $Vec[$int + 2]
    $Float = $float / ($Int % 2)
    if $Int % 2: raise ValueError("odd", $Int)
""")
