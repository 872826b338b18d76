"""Cases, over the names in `against_numpy.arguments`. All but LIBRARY must be native on the CPU.

a, b: matrices; m: a mask of their shape; u, v: a column and a row of them; s: square; c: two such matrices;
z: no axes; i: indices; n = 2; x = 1.5.
"""

# NumPy 2.1 crashes as it compares a matrix that has gaps with an int that does not fit, hence `a.copy() != 1000`.

# These move elements without computing, so they are right to the bit in every dtype.
MOVES = {
    "creation": """
        np.zeros_like(a), np.ones_like(a, order="F"), np.full_like(c, 3), np.zeros_like(a, int, shape=(n, 2))
        np.zeros(a.shape, a.dtype, "F"), np.ones((n, 3), bool), np.full(n, x), np.full((n, len(v)), v)
        np.full(3, x, int), np.full_like(a, x), np.empty_like(a).shape, np.zeros(()), np.full((), z)
        np.array(a), np.array(a, order="C"), np.array([v, v]), np.array([[z, 1], [n, x]]), np.array(v, ndmin=3)
        np.asarray(a), np.asarray(a, order="F"), np.asarray(z), np.asarray(x), np.array(()), np.array([a, b])
        np.ascontiguousarray(a), np.asfortranarray(a), np.ascontiguousarray(z), np.ascontiguousarray(a[:n])
        a.copy(), np.copy(a), a.copy("F"), a.astype(a.dtype), a.astype(a.dtype, copy=False), a.astype(complex)
        a.astype(bool), z.astype(complex), z.copy(), z.item(), a.item(1), a.item(1, -1), a[:1, :1].item()
        a.size, a.ndim, a.shape, a.dtype, a.nbytes, np.size(a, 1), np.shape([v, v]), np.ndim(x), np.isscalar(z)
        t = a.copy(); t.fill(1); t
        t = a.copy(); np.copyto(t, v); t
        t = a.copy(); np.copyto(t, b, where=m); t
        a.real, a.imag, np.real(z), np.imag(v[0]), a.conj()
        v.tolist(), a.tolist(), z.tolist(), v[0].tolist()
        [(k, a[k]) for k in np.ndindex(a.shape)][-2], [p for p in np.ndenumerate(a)][1]
    """,
    "shapes": """
        a.reshape(-1), a.reshape(a.shape[1], -1), np.reshape(c, (-1, len(v))), z.reshape(1, 1), a[:1, :1].reshape(())
        a.reshape(-1, order="F"), c.reshape((len(v), -1), order="F"), v.reshape(-1, 1), a.reshape(1, -1, 1)
        a.ravel(), a.T.ravel(), v.ravel(), a[:n].ravel(), a[:, :n].ravel(), a[:1].T.ravel(), z.ravel(), a.ravel("F")
        a[:: n - 1].ravel(), a[:, 0].ravel(), a[:, : n + 9].ravel(), a.flatten(), a.flatten("F"), np.ravel([v, v])
        a.T, c.transpose(1, 0, 2), np.transpose(c, (2, 0, 1)), c.swapaxes(0, -1), c.mT, z.T, v.T
        np.moveaxis(c, 0, -1), np.moveaxis(c, (0, 1), (2, 0)), np.expand_dims(a, (0, -1)), np.expand_dims(z, 0)
        a[None].squeeze(0), a[:1].squeeze(), np.squeeze(a[:, None]), z.squeeze(), a[:1, :1].squeeze()
        np.atleast_1d(z), np.atleast_2d(v), np.atleast_3d(a), np.atleast_3d(v), np.atleast_2d(x, u), np.atleast_3d(z)
        np.broadcast_to(v, a.shape), np.broadcast_to(x, (n, 2)), np.flip(a), np.flip(c, (0, 2)), np.flip(z)
        np.flipud(a), np.fliplr(a)
    """,
    "joining": """
        np.concatenate((a, b)), np.concatenate([a, b, a], -1), np.concatenate((a, v), None), np.concatenate((v, i))
        np.stack([a, b]), np.stack((v, v), 1), np.stack((a, b), -1), np.stack((z, z)), np.vstack((a, v))
        np.hstack((a, b)), np.hstack((v, z, 1)), np.dstack((a, b)), np.dstack((v, v)), np.column_stack((u, a, u))
        np.append(v, z), np.append(a, b), np.append(a, b, axis=1), np.append(v, [1, 2])
        np.split(c, 2), np.split(a, [1, n], 1), np.array_split(v, 3), np.hsplit(a, [1]), np.vsplit(c, n)
        np.dsplit(c, [2]), np.hsplit(v, 1)
        np.tile(v, n), np.tile(a, (n, 1)), np.tile(v, (2, 1, 3)), np.tile(a, 1), np.tile(z, 2), np.tile(a, 0)
        np.repeat(a, 2), a.repeat(n, 0), np.repeat(c, 3, -1), np.repeat(z, 3), np.repeat(a, np.arange(len(a)) % 3, 0)
        np.repeat(a, [2], axis=1), np.repeat(x, n)
        np.roll(v, 1), np.roll(a, -n), np.roll(a, 9, 1), np.roll(c, (1, -n), (0, 2)), np.roll(a, 1, (0, 1))
    """,
    "padding": """
        np.pad(a, 1), np.pad(v, (n, 0), constant_values=1), np.pad(a, ((1, 0), (0, n)), constant_values=(1, 2))
        np.pad(a, n, "edge"), np.pad(v, (9, 1), mode="wrap"), np.pad(a, (1, n), "wrap")
        np.pad(v, 11, "reflect"), np.pad(a, ((0, 0), (9, 1)), "symmetric"), np.pad(v[:1], 2, "reflect")
    """,
    "matrices": """
        np.eye(3), np.eye(n, 4, 1, a.dtype), np.eye(len(v), k=-n, order="F"), np.identity(n, int), np.tri(3, len(v), -1)
        np.triu(a), np.tril(a, 1), np.triu(c, -n), np.tril(v), np.triu(a, 9)
        np.diag(v), np.diag(v, -n), np.diag(a), np.diag(a, 1), a.diagonal(-n), np.diagonal(c, 0, 2, 1), np.diag(a, 9)
        t = a.copy(); np.fill_diagonal(t, 1); t
        t = s.copy(); np.fill_diagonal(t, v[:2]); t
    """,
    "reading": """
        a[1], a[-1, n], a[:, 1], a[n:], a[::-1, ::n], a[None, ..., None], a[1:n, -9:9], a[...], z[()], z[...], z[None]
        a[i], a[:, i], a[i, i], a[i[:, None], i], a[[0, 1], 1], c[1, :, i], c[:, i, i], c[i % 2, :, i], c[..., i]
        a[m], a[m[:, 0]], a[:, m[0]], c[:, m], v[v != v[0]], a[i, None, 1:], a[[]], a[np.array(1)], a[np.int8(1)]
        a[(0, 1),], a[range(2)], a[i.astype(np.uint8) % 2], c[i % 2], c[:, i], a[m * 1, 0], v[m * 1]
        np.take(a, i), a.take(i, 1), np.take(c, 1, 1), np.take(v, n), np.take(v, [9, -9], mode="wrap")
        np.take(a, [[9], [-9]], 0, mode="clip"), np.take_along_axis(a, m * 1, 1)
        np.where(m, a, b), np.where(m, a, 0), np.where(m, 1, x), np.where(n, z, z), np.where(a, v, u[:, None])
        np.nonzero(a), np.where(m), np.flatnonzero(c), np.argwhere(m), np.unravel_index(n, a.shape)
    """,
    "writing": """
        t = a.copy(); t[1] = v; t[:, n] = z; t[0, 0] = 1; t[-1, ::2] = True; t
        t = np.copy(a); t[1:] = t[:-1]; t[:, ::-1] = t; t
        t = np.copy(s); t[...] = t.T; t
        t = np.copy(a); t[i] = v; t[:, i] = u[:, None]; t[i, i] = i > 0; t
        t = np.copy(a); t[m] = 1; t[~m] = b[~m]; t[m[:, 0]] = v; t
        t = np.copy(c); t[1, :, i] = u; t[:, m] = z; t[0] = [v]; t
        t = np.copy(a); w = t.ravel(); w[1] = 1; w = t.T.reshape(-1); w[2] = 0; t
        t = np.copy(z); t[()] = 1; t[...] = v[0]; t
    """,
}

# These compute, in any real dtype.
ARITHMETIC = {
    "operators": """
        a + b, a * v, a / b, a + 1, 2 * a, a * x, a + n, x / a, a + z, z + z, z * x, a + i[0], a + np.float32(1)
        a < b, a == 1, a >= x, a.copy() != 1000, a > -1, n <= a, a == z, abs(a), a + [1] * 1, u[:, None] * v
        t = a * x; t += b; t *= 2; t /= v; t[1:] -= t[:-1]; t
        t = a * x; np.add(a, v, out=t); np.multiply(t, n, t); np.subtract(t, 1, out=(t,), where=m); t
        np.add(a, b, dtype=float), np.add(1, 2), np.maximum(a, v), np.add.outer(u, v), np.multiply.outer(a, z)
        t = np.copy(a); np.add.at(t, i, v), np.maximum.at(t, (i, i), z); t
        np.isclose(a, b, atol=2), np.isclose(z, x), np.allclose(a, a + 1e-9), np.allclose(a, b), np.isclose(n, 2)
        np.array_equal(a, a), np.array_equal(a, b), np.array_equal(u, v), np.array_equal(a, v), np.nan_to_num(a)
    """,
    "reductions": """
        a.sum(), a.sum(0), c.sum((0, 2)), np.sum(c, -1, keepdims=True), z.sum(), a.sum(()), np.sum([x, n]), v.prod()
        a.max(), c.min(1), np.amax(c, (1, 2), keepdims=True), a.any(), a.all(1), np.any(z), a.sum(dtype=float)
        a.max(initial=1), a[:0].max(0, initial=1), a.sum(1, initial=1), a.sum(where=m), a.min(0, initial=1, where=m)
        np.add.reduce(a), np.maximum.reduce(c, axis=(0, 1)), np.logical_or.reduce(a, 1), np.nansum(a, 0)
        t = v * x; (a * x).sum(0, out=t); t
        a.cumsum(), np.cumsum(c, 1), v.cumprod(), np.maximum.accumulate(a), z.cumsum(), np.diff(a), np.diff(c, 2, 1)
        np.diff(v, prepend=0), np.diff(a, axis=0, append=b), np.trace(a), c.trace(1, 1, 2)
        np.count_nonzero(a), np.count_nonzero(c, axis=(0, 1)), np.count_nonzero(a, 1, keepdims=True)
    """,
    "statistics": """
        a.mean(), c.mean((0, 1)), np.mean(a, 1, keepdims=True), z.mean(), a.var(), a.std(0, ddof=1), np.var(c, -1)
        np.average(a), np.average(a, 1, v * v + 1.0), np.average(a, weights=m), np.std([x, n])
        np.bincount(i % 3), np.bincount(m.ravel(), a.ravel() * 1.0, minlength=n + 2)
        np.linalg.norm(a), np.linalg.norm(v, 1), np.linalg.norm(a, np.inf), np.linalg.norm(c, axis=(0, 2))
        np.linalg.norm(a, 3, 1, True), np.linalg.norm(v, 0), np.linalg.norm(a, -1), np.linalg.norm(v, -np.inf)
    """,
    "sorting": """
        a.argmax(), a.argmin(0), np.argmax(c, 1, keepdims=True), a.argmin(keepdims=True), z.argmax()
        np.sort(a), np.sort(c, 1), np.sort(a, None), np.argsort(a), a.argsort(0, "stable"), np.argsort(m, None)
        t = np.copy(a); t.sort(0); t
        np.searchsorted(np.sort(v), a), np.sort(v).searchsorted(v, "right"), np.searchsorted(np.sort(u), x)
        np.interp(a, np.sort(v), v), np.interp(x, np.sort(v), v, left=-1.0)
    """,
    "products": """
        a @ v, u @ a, v @ v, a @ b.T, c @ s, c @ v, u @ c, c @ c.mT, np.matmul(a, s), a @ (s * x), c[:, None] @ c.mT
        np.dot(a, s), a.dot(v), np.dot(c, s), np.dot(a.T, c), np.dot(z, a), np.dot(u, c), np.dot(c, v), np.dot(x, n)
        np.outer(u, a), np.inner(v, v), np.inner(a, c), np.vdot(a, b), np.tensordot(c, a), np.tensordot(a, s, 1)
        np.tensordot(u, v, 0), np.tensordot(c, a, ([2, 1], [1, 0])), np.tensordot(a, b)
    """,
    "einsum": """
        np.einsum("ij,jk", a, s), np.einsum("ij,ij->i", a, b), np.einsum("i,i", v, v), np.einsum("i,j->ji", u, v)
        np.einsum("ii", s), np.einsum("ii->i", s), np.einsum("ji", a), np.einsum("ij->", a), np.einsum("ijk->kj", c)
        np.einsum("bij,bkj->bik", c, c), np.einsum("...j,j", c, v), np.einsum("i,ij,j", u, a, v)
        np.einsum("ij,kj->ki", a, b[:, :1]), np.einsum(",ij", z, a), np.einsum("bij, ij -> b", c, a)
    """,
}

# For dtypes that subtract: all but bool.
SIGNED = """
    a - b, -a, a // b, a % 3, a**2, a**n, a**0.5, a**x, 2 ** abs(v), np.divmod(a, 3), np.ptp(a, 0), np.sign(a)
    a**3, z**5, v[0] ** 1, np.power(v, 12)
    np.clip(a, 0, 2), a.clip(v), a.clip(max=x), np.clip(a, -1000, 1000), np.clip(z, 1, n), np.clip(a, min=1, max=v)
    np.cross(v[:3], u[:3]), np.cross(a[:, :3], v[:3]), np.cross(v[:2], u[:2]), np.cross(a[:, :2], b[:, : n + 1])
    np.histogram(a), np.histogram(v, n + 1, (-1, 2)), np.histogram(c, [-2, 0, 1, x], density=True)
    np.histogram(a, 3, weights=b * np.float64(1)), np.histogram(v[:1], 2), np.histogram(v[: n - 2], 2)
"""

# For complex dtypes.
COMPLEX = """
    a.real, c.imag, np.real(z), a.conj(), np.angle(a), abs(a), np.nan_to_num(a / m), complex(x, n) * v, a * b / v
    a @ s, np.vdot(a, b), a.sum(0), a.cumsum(), a.var(), np.linalg.norm(a), np.exp(a), np.sqrt(v), a == b, a[m]
    t = a.copy(); t.real[0] = x; t.imag *= n; t
"""

# To the bit.
RANGES = """
    np.arange(n), np.arange(1, len(v), n), np.arange(5, -n, -2), np.arange(n, 0), np.arange(n, dtype=np.uint8)
    np.arange(x), np.arange(0, 1, 0.1), np.arange(x, 9, 0.7), np.arange(1, -x, -0.3), np.arange(0.1, x, 0.1, np.float32)
    np.arange(n + 3, dtype=float), np.arange(np.float32(x), 4), np.arange(np.int8(n)), np.arange(0, x, np.inf)
    np.linspace(0, 1), np.linspace(-x, 0.3, len(v) + 3), np.linspace(0, x, 7, endpoint=False), np.linspace(x, 2, n - 1)
    np.linspace(0, 1, n - 2), np.linspace(-7, n, 5, dtype=int), np.linspace(np.float32(x), 7, 9), np.linspace(x, x, 3)
    np.linspace(0, x, n + 2, retstep=True), np.linspace(0, 5e-324, 9), np.mgrid[:n, 1:4], np.mgrid[0:x:0.4, -1:1:5j]
    np.mgrid[0:5], np.mgrid[0:x:7j], np.ogrid[:n, 0:1:3j], np.indices((n, 3)), np.indices(a.shape, float, True)
    np.meshgrid(u, v), np.meshgrid(u, v, i, indexing="ij"), np.meshgrid(u, v, sparse=True), np.meshgrid(v)
    np.fromfunction(lambda p, q: p * q % n, a.shape), np.round(m * 1, 1), np.round(a), a.round(2)
    np.around(a * 100, -1), np.round(x), np.round(z, 1), np.round(a.astype("f4"), 3)
"""

# Each of these raises, in NumPy and compiled alike. `a` is a matrix of floats.
ERRORS = """
    a + u; a[:, :2] @ a; a[9]; a[:, -99]; a[0, 0, 0]; a[x]; a[i + 9]; a[m[0]]; a[..., ...]; a[:: n - 2]; a[v]; z[0]
    a["k"]; a[i, i[:2]]; a[:x]; len(z); bool(a); float(a); int(z * np.nan); int(z * np.inf); a.item()
    a.item(99); a.reshape(n, 11); a.reshape(-1, -1); a.reshape(x); a[:0].reshape(0, -1); a.transpose(0, 0)
    a.transpose(0); v.mT; a.sum(2); a.sum((0, 0)); a.sum([0]); a.sum(x); a[:0].max(); a[:0].min(0); a[: n - 2].argmax()
    a.cumsum(2); a.max(where=m); a.squeeze(0); np.moveaxis(a, 2, 0); np.expand_dims(a, 3); np.broadcast_to(a, v.shape)
    np.fliplr(v); np.flip(a, 2); np.zeros(-n); np.zeros(x); np.zeros((2, x)); np.eye(-n); np.full(2, 300, np.int8)
    np.full(2, u); np.array([v, u]); np.arange(0, n, 0); np.arange(0, x, 0.0); np.arange(np.nan * x)
    np.arange(np.inf * x); np.linspace(0, 1, -n); np.linspace(0, 1, x); np.arange(-n, 2, dtype=np.uint8)
    np.mgrid[0:-n, 0:2]; np.array([n * 200], np.uint8); np.concatenate((a, v)); np.concatenate((a, a.T))
    np.concatenate((z, z)); np.concatenate([]); np.stack((u, v)); np.stack((a, v)); np.split(v, 11); np.split(v, 0)
    np.split(v, 2, 1); np.vsplit(v, 1); np.concatenate((a, a), dtype=int); np.tile(v, -n); np.repeat(v, -n)
    np.repeat(v, [1, 2]); np.repeat(i, i); np.roll(a, 1, 2); np.pad(v, -n); np.pad(v, x); np.pad(v[:0], 1, "edge")
    np.pad(v, 1, "nothing"); np.diag(c); v.diagonal(); v.trace(); np.take(v, 99); np.take(v, v); np.sort(z)
    np.sort(v, kind="other"); np.sort(v, 1); np.searchsorted(a, 1); np.unravel_index(n + 9, (2, 2)); z.nonzero()
    np.bincount(i); np.bincount(v); np.bincount(i % 2, v[:1]); np.histogram(v, n - 2); np.histogram(v, 2, (n, 0))
    np.histogram(v * np.nan); np.histogram(v, [n, 1]); np.average(v, weights=v * 0); np.average(a, weights=v)
    np.diff(z); np.average(a, 0, v); np.dot(u, v); np.dot(a, c); np.vdot(u, v); np.tensordot(a, a, 1); np.cross(v, v)
    z @ v; a @ 2; np.einsum("ij,jk", a, a); np.einsum("ii", a); np.einsum("i", a); np.einsum("ij->k", a)
    np.einsum("i,i", u, v); np.linalg.norm(c, 1); np.linalg.norm(v, "fro"); np.clip(a, 1); np.where(m, u, 0)
    np.where(m, 1); np.isclose(u, v); -m; m - m; a & 1; ~a; a << 1; i ** -1; i ** (1 - n); 2**i; i.astype("u1") + 300
    i.astype("u1") + (-n); i + 2**70; np.uint8(n) - 300; np.int8(n * 200); np.add(a); np.add(a, a, out=v)
    np.add(a, a, out=m); a * 1j // 2; np.matmul(a, v, out=a); a.sum(0, out=u); np.add.at(v, i + 9, 1)
    np.copyto(i, x); np.copyto(v, a); np.linalg.inv(a); np.linalg.inv(v); np.linalg.inv(s * 0)
    np.linalg.cholesky(-s @ s.T); np.linalg.solve(s, u); np.median(a, axis=2)
    np.convolve(a, a); np.fft.fft(v, -n); np.interp(x, u, v)
"""

# Writes to `t`, which is a copy of `i` in the dtype that begins the line.
ASSIGNMENTS = """
    i8: t[0] = x; t[0] = -x; t[0] = x * np.nan; t[0] = x * np.inf; t[0] = 1e30 * x; t[0] = 1j * x; t[0] = z; t[0] = v
    i8: t[0] = np.float64(x) * np.nan; t[:] = x * np.nan; t[:] = v[:1]; t[i] = x; t[t > 0] = x; t[i] = x * np.nan
    i8: t[9] = 1; t[t > 0] = x * np.nan; t[:] = [x] * len(t); t[0] = np.uint64(2**63); t[0] = 2**63; t += x; t /= 2
    i8: t //= n; t[0] += x; t[:] = [1, 2]; t[t > 0] = v; t[t > 0] = [[1]]; t[i] += 1; t[:] = [[7]]; t[0] = [1]
    i8: t.fill(x); t += [[1]]; t[:1] = t[:0]
    u1: t[0] = 200 * n; t[0] = -n; t[:] = -n; t[i] = -n; t[t > 0] = -n; t[0] = np.int64(-n); t[:] = np.int64(200 * n)
    u1: t += 300; t[0] = -x; t[0] = 200 * x; t[:] = i; t += i; t -= n; t.fill(-n); t[:] = [-n] * len(t)
    u1: np.copyto(t, -n); t += np.int8(1)
    i1: t[0] = np.int64(200 * n); t[:] = np.int64(200 * n); t[i] = np.int64(200 * n); t[t > 0] = np.int64(200 * n)
    i1: t += i * 99; t[0] = np.array(200 * n); t[:] = np.array(200 * n); t.fill(np.int64(200 * n))
    i1: t[0] = np.float32(99 * x); np.add.at(t, i, 200)
    f4: t[0] = 1e300 * x; t[0] = 2**40 + n; np.add.at(t, i, 1); np.add.at(t, i, 0.1); t[0] = [1]; t[0] = 1j * x
    f4: t[:] = v[:1] * 1j; t += v[0]; t *= 1j; t **= n; t[0] = True; t @= s[:1]
    ?: t[0] = x; t[:] = n - 2; t[0] = x * np.nan; t += t; t += 1; t |= n > 1; t[0] = 1j * x; t[i] = n; t ^= t[::-1]
"""

# Scalars and promotion. Each is tried with arrays of every dtype.
PROMOTIONS = """
    v + 1, v + n, v * x, v * 1j, v + True, v + np.int8(n), v * np.float32(x), v + np.uint64(n), v + np.array(n), v / n
    v[0] + 1, v[0] * x, n * v[0], v[0] + v[1], v[0] / n, v[0] + np.int16(n), z + 1, z * np.float32(x), v[0] + i
    v[0] * 1j, v == -n, v < 2**40, v > n * 2**61, v != 2**63, v >= -(2**63), v < np.uint64(n), v == x, v[0] < -n
    i < v[0], v[0] == 2**63, np.where(v, v, 300), np.where(v, n, x), np.where(v, v, x), np.maximum(v, 1)
    np.array([v[0], 1]), np.array([v[0], x]), v.sum(), v.prod(), v.cumsum(), v.mean(), v.max(), np.abs(v), np.isnan(v)
    np.logical_not(v), np.full(2, v[0]), v**2, np.add(n, x), np.sqrt(n), np.abs(-n), np.maximum(n, True)
    np.float32(x) * x, np.int8(n) + True, np.equal(n, x), np.exp(1j)
"""

# `a` and `b` hold every pair of special values. Right to the bit.
SPECIAL = """
    a + b, a - b, a * b, a / b, a // b, a % b, -a, abs(a), a < b, a == b, a**2, a**0.5, a**-1, a**n, a**1, a**0
    a ** (x - 1), a**2.0, a**-1.0, a ** np.float64(0.5), np.sqrt(a), np.sign(a), np.floor(a), np.rint(a), np.round(a, 1)
    np.copysign(a, b), np.nan_to_num(a), np.nan_to_num(a, nan=x, neginf=-n), np.isclose(a, b)
    np.isclose(a, b, equal_nan=True), np.clip(a, -1, x), np.array_equal(a, a), np.array_equal(a, a, True)
    a.astype(bool), a.astype("f4"), np.count_nonzero(a, 1), np.nonzero(a[0]), a.argmax(1), a[:, 1:].argmin(1)
    np.argsort(b[0]), np.argsort(a + b), np.argsort(a + b, stable=True), np.sort(abs(a + b))
    np.searchsorted(np.sort(a[0]), a), np.searchsorted(np.sort(a[0]), a, "right"), np.diff(a), np.triu(a)
    np.cumsum(a + b, 0), np.maximum(a, b) + 0.0, abs(a).max(1), abs(b).min(1), a.any(0), a.all(0), a[:1].sum(0)
    a.sum(()), np.nansum(a[:1], 0), np.clip(a, 0.0, 1), np.clip(a, -1, -0.0), np.clip(a, np.nan, 1)
    np.clip(a, b, 2) + 0.0, a[:1].mean(0), a[:1].prod(0)
"""

# Left to the library.
LIBRARY = """
    np.linalg.solve(s, v), np.linalg.inv(s), np.linalg.cholesky(s @ s.T), np.linalg.det(s), np.linalg.slogdet(s)
    np.linalg.eig(s), np.linalg.eigvals(s + s.T), np.linalg.eigh(s + s.T), np.linalg.svd(a), np.linalg.qr(a)
    np.linalg.pinv(a), np.linalg.lstsq(a, u), np.linalg.matrix_rank(a), np.linalg.matrix_power(s, n - 1)
    np.linalg.matrix_power(s, 3), np.linalg.norm(a, 2), np.linalg.multi_dot([a, s, v]), np.linalg.diagonal(a)
    np.fft.fft(a), np.fft.rfft2(a), np.fft.fftshift(v), np.fft.fftfreq(n + 3, x), np.median(a), np.median(c, axis=n)
    np.median(c, (0, 1), keepdims=n > 1), np.percentile(a, [10, 50]), np.unique(m * 1), np.unique(i, return_counts=True)
    np.unique(i, n > 1), np.interp(v, np.sort(u), u), np.convolve(u, v, "same"), np.gradient(a), np.gradient(v, x)
    np.kron(a, b), np.cov(a), np.corrcoef(u, u * u), np.delete(a, n, 1), np.insert(v, n, x), np.polyfit(v, v * v, n)
    np.polyval(u, x), np.roots(v), np.partition(v, 3), np.digitize(v, [0, 1]), np.nanmax(a, 0), np.r_[v, 1, 0:n]
    np.c_[u, a], np.rot90(a), np.unstack(a), np.ix_(i, i), np.triu_indices(n + 1), np.isin(i, [0, n]), np.modf(v)
    np.frexp(z), np.gcd(i, 6), np.bitwise_or.reduce(i), np.add.reduceat(v, [0, 2]), np.trapezoid(v), np.sinc(v)
    np.emath.sqrt(v), np.emath.sqrt(abs(v)), np.emath.log(-x), np.real_if_close(v + 0j), np.trim_zeros(v)
    v.view(np.int64), np.lib.stride_tricks.sliding_window_view(v, n), np.select([m, ~m], [a, b]), np.logspace(0, x, 3)
    np.block([[a, b]]), np.histogram(v, "auto"), np.histogram2d(v, v, n), np.linspace(u, 1, 3), a.ravel("K")
    np.apply_along_axis(np.sum, 0, a), scipy.linalg.expm(s), scipy.linalg.lu(a)
    scipy.linalg.lu_solve(scipy.linalg.lu_factor(s), v), scipy.linalg.eig(s)
    scipy.linalg.cho_solve(scipy.linalg.cho_factor(s @ s.T), v), scipy.linalg.solve_triangular(s, v, lower=True)
    scipy.linalg.solve_banded((1, 1), s[:3], v), scipy.linalg.sqrtm(s), scipy.linalg.toeplitz(v), scipy.special.erf(a)
    scipy.special.gammaln(x), scipy.special.softmax(a, axis=1), scipy.special.logsumexp(v), scipy.special.comb(5, n)
    scipy.fft.dct(a), scipy.ndimage.uniform_filter(a, n), scipy.ndimage.label(m), scipy.signal.convolve2d(a, b, "same")
    scipy.stats.norm.cdf(v, x), scipy.stats.rankdata(v), scipy.spatial.distance.cdist(a, b), scipy.integrate.simpson(v)
    t = a.copy(); np.put(t, [0, n], x); np.putmask(t, m, 0); np.place(t, ~m, v); t
    t = a.copy(); np.fmin.at(t, i, -x); np.negative.at(t, 0); t.partition(1); np.nan_to_num(t, copy=False); t
    t = a.copy(); w = np.rot90(t); w[0] = 1; w = np.linalg.matrix_power(t[:2, :2], 1); w[1] = 2; t
    t = a.copy(); np.median(c, 0, out=t); np.modf(v, t[0], t[1]); np.dot(s, v, out=t[2]); t
    t = m.copy(); np.logical_or.at(t, i, n > 1); t
    t = np.asfortranarray(s.copy()); scipy.linalg.lu_factor(t, True); t
    t = a.copy(); scipy.ndimage.laplace(b, output=t); t
"""
