"""Expressions that must be native on the CPU, over the names in `against_numpy.arguments`.

a, b: matrices; m: a mask of their shape; u, v: a column and a row of them; s: square; c: two such matrices;
z: no axes; i: indices; n = 2; x = 1.5.
"""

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
        a < b, a == 1, a >= x, a != 1000, a > -1, n <= a, a == z, abs(a), a + [1] * 1, u[:, None] * v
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
    np.clip(a, 0, 2), a.clip(v), a.clip(max=x), np.clip(a, -1000, 1000), np.clip(z, 1, n), np.clip(a, min=1, max=v)
    np.cross(v[:3], u[:3]), np.cross(a[:, :3], v[:3]), np.cross(v[:2], u[:2]), np.cross(a[:, :2], b[:, : n + 1])
    np.histogram(a), np.histogram(v, n + 1, (-1, 2)), np.histogram(c, [-2, 0, 1, x], density=True)
    np.histogram(a, 3, weights=b * np.float64(1)), np.histogram(v[:1], 2), np.histogram(v[: n - 2], 2)
"""

# To the bit.
RANGES = """
    np.arange(n), np.arange(1, len(v), n), np.arange(5, -n, -2), np.arange(n, 0), np.arange(n, dtype=np.uint8)
    np.arange(x), np.arange(0, 1, 0.1), np.arange(x, 9, 0.7), np.arange(1, -x, -0.3), np.arange(0.1, x, 0.1, np.float32)
    np.arange(n + 3, dtype=float), np.arange(np.float32(x), 4), np.arange(np.int8(n)), np.arange(0, x, np.inf)
    np.linspace(0, 1), np.linspace(-x, 0.3, len(v) + 3), np.linspace(0, x, 7, endpoint=False), np.linspace(x, 2, n - 1)
    np.linspace(0, 1, n - 2), np.linspace(-7, n, 5, dtype=int), np.linspace(np.float32(x), 7, 9), np.linspace(x, x, 3)
    np.linspace(0, x, n + 2, retstep=True), np.linspace(0, 5e-324, 9)
    np.mgrid[:n, 1:4], np.mgrid[0:x:0.4, -1:1:5j], np.mgrid[0:5], np.mgrid[0:x:7j], np.ogrid[:n, 0:1:3j]
    np.indices((n, 3)), np.indices(a.shape, float, True), np.meshgrid(u, v), np.meshgrid(u, v, i, indexing="ij")
    np.meshgrid(u, v, sparse=True), np.meshgrid(v)
    np.round(a), a.round(2), np.around(a * 100, -1), np.round(x), np.round(z, 1), np.round(a.astype("f4"), 3)
"""
