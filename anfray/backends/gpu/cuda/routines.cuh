// Array work that is no loop nest. Every thread of the grid calls each of these.

template <int AXES> struct View {
    char* pointer;
    i64 shape[AXES + 1], strides[AXES + 1];  // One to spare, as C++ has no empty arrays.

    INLINE i64 count(int axes) const {
        i64 product = 1;
        #pragma unroll
        for (int axis = 0; axis < axes; axis++) product *= shape[axis];
        return product;
    }

    // The address of a position in C order among the first `axes` axes.
    INLINE char* at(i64 position, int axes) const {
        char* address = pointer;
        #pragma unroll
        for (int axis = axes - 1; axis >= 0; axis--)
            address += (axis ? peel(position, shape[axis]) : position) * strides[axis];
        return address;
    }
};

// Matrix products

template <class T> struct Complex { T real, imag; };

template <class T> INLINE T multiply_add(T x, T y, T sum) { return Add::combine(sum, Mul::combine(x, y)); }
INLINE f32 multiply_add(f32 x, f32 y, f32 sum) { return fmaf(x, y, sum); }
INLINE f64 multiply_add(f64 x, f64 y, f64 sum) { return fma(x, y, sum); }
template <class T> INLINE Complex<T> multiply_add(Complex<T> x, Complex<T> y, Complex<T> sum) {
    return {sum.real + (x.real * y.real - x.imag * y.imag), sum.imag + (x.real * y.imag + x.imag * y.real)};
}

struct Sum {
    template <class T> static INLINE T combine(T x, T y) { return Add::combine(x, y); }
    template <class T> static INLINE Complex<T> combine(Complex<T> x, Complex<T> y) {
        return {x.real + y.real, x.imag + y.imag};
    }
};

// One thread's terms of a dot product. All loads of a round are under way before the first is needed. The pointers and
// the count move with each load, or the compiler would hold a register for each load's own.
template <class T> INLINE T partial_dot(char* x, i64 x_stride, char* y, i64 y_stride, int first, int step, i64 length) {
    constexpr int ROUND = sizeof(T) > 8 ? 4 : sizeof(T) > 4 ? 8 : 16;
    T total{};
    x += first * x_stride, y += first * y_stride;
    for (i64 start = first; start < length; start += (i64)step * ROUND) {
        T xs[ROUND], ys[ROUND], sum{};
        int left = within_int(length - start);
        #pragma unroll
        for (int u = 0; u < ROUND; u++, left -= step, x += step * x_stride, y += step * y_stride) {
            xs[u] = left > 0 ? load<T>(x) : T{};
            ys[u] = left > 0 ? load<T>(y) : T{};
        }
        #pragma unroll
        for (int u = 0; u < ROUND; u++) sum = multiply_add(xs[u], ys[u], sum);
        total = Sum::combine(total, sum);
    }
    return total;
}

template <int AXES> INLINE View<AXES> transposed(View<AXES> view) {
    View<AXES> result = view;
    result.shape[AXES - 2] = view.shape[AXES - 1], result.shape[AXES - 1] = view.shape[AXES - 2];
    result.strides[AXES - 2] = view.strides[AXES - 1], result.strides[AXES - 1] = view.strides[AXES - 2];
    return result;
}

constexpr int TILE = 32;
__shared__ Slot exchange[2 * TILE * (TILE + 1)];

// A matrix whose rows lie along memory, times a column: a team for each row.
template <class T, int AXES> INLINE void product_by_rows(Crew crew, View<AXES> out, View<AXES> a, View<AXES> b) {
    const i64 rows = a.count(AXES - 1), k = a.shape[AXES - 1];
    const int team = row_team(crew, crew.blocks, rows, k, covering_team(k, 4, 32));
    const Seat seat(crew, team);
    for (i64 lead = seat.first; lead < rows; lead += seat.teams) {
        const i64 row = lead + seat.place, length = row < rows ? k : 0;
        char* column = b.at((u64)row / (u64)a.shape[AXES - 2], AXES - 2);
        char* left = a.at(row, AXES - 1);
        T sum = partial_dot<T>(left, a.strides[AXES - 1], column, b.strides[AXES - 2], seat.lane, team, length);
        sum = reduce<Sum>(team, sum, T{});
        if (seat.lane == 0 && row < rows) store(out.at(row, AXES - 1), sum);
    }
}

// Partial results, which a routine hands from block to block. It ends with a barrier, so that the next may use them.
constexpr int PARTS = MAX_BLOCKS * 32;
__device__ Slot part_slots[PARTS];

// A matrix whose columns lie along memory, times a column: a block for each band of neighbouring rows. Where the
// bands are few and long, several blocks split each.
template <class T, int AXES> INLINE void product_by_bands(Crew crew, View<AXES> out, View<AXES> a, View<AXES> b) {
    const i64 batches = a.count(AXES - 2), m = a.shape[AXES - 2], k = a.shape[AXES - 1];
    const int wanted = k > 4096 ? 1 : crew.blocks;
    const int shift = batches * m >= 20 * wanted ? 5 : batches * m >= 10 * wanted ? 4 : 3, band = 1 << shift;
    const i64 bands = (m + band - 1) >> shift, items = batches * bands;
    const int splits = k > 4096 && items && items < crew.blocks ? minimum<i64>(crew.blocks / (int)items, k / 1024) : 1;
    const int depth = THREADS >> shift, lane = threadIdx.x & (band - 1);

    auto sum_of_band = [&](T sum) {  // The first warp gets it.
        T* parts = (T*)exchange;
        for (int gap = 16; gap >= band; gap /= 2) sum = Sum::combine(sum, shuffle(sum, (threadIdx.x & 31) ^ gap));
        parts[threadIdx.x] = sum;
        __syncthreads();
        if (threadIdx.x < band) {
            #pragma unroll
            for (int warp = 1; warp < WARPS; warp++) sum = Sum::combine(sum, parts[warp * 32 + threadIdx.x]);
        }
        __syncthreads();
        return sum;
    };
    auto finish = [&](i64 item, T sum) {
        const i64 row = peel(item, bands) * band + lane;
        if (threadIdx.x < band && row < m) store(out.at(item, AXES - 2) + row * out.strides[AXES - 2], sum);
    };

    for (i64 piece = crew.block; piece < items * splits; piece += crew.blocks) {
        i64 batch = piece;
        const int first = peel(batch, splits) * depth + (threadIdx.x >> shift);
        const i64 row = peel(batch, bands) * band + lane;
        char *left = a.at(batch, AXES - 2) + row * a.strides[AXES - 2], *column = b.at(batch, AXES - 2);
        const T sum = sum_of_band(partial_dot<T>(left, a.strides[AXES - 1], column, b.strides[AXES - 2], first,
                                                 depth * splits, row < m ? k : 0));
        if (splits == 1) finish(piece, sum);
        else if (threadIdx.x < band) *(T*)&part_slots[piece * 32 + lane] = sum;
    }
    if (splits == 1) return;
    grid_barrier();
    if (crew.block < items) {
        T sum{};
        for (int split = threadIdx.x >> shift; split < splits; split += depth)
            sum = Sum::combine(sum, *(T*)&part_slots[(crew.block * splits + split) * 32 + lane]);
        finish(crew.block, sum_of_band(sum));
    }
    grid_barrier();
}

template <class T, int AXES> INLINE void product_with_column(Crew crew, View<AXES> out, View<AXES> a, View<AXES> b) {
    const bool across = magnitude(a.strides[AXES - 2]) < magnitude(a.strides[AXES - 1]);
    if (across && a.shape[AXES - 2] >= 4 && a.shape[AXES - 1] >= 16) product_by_bands<T>(crew, out, a, b);
    else product_by_rows<T>(crew, out, a, b);
}

// One thread's elements of a tile, which wait in registers while the tile before is in use.
template <class T, int AXES> struct TilePart {
    T values[TILE / WARPS];

    static INLINE void place(View<AXES> view, int u, int& i, int& j) {
        const bool by_rows = magnitude(view.strides[AXES - 1]) <= magnitude(view.strides[AXES - 2]);
        const int slow = threadIdx.x / TILE + u * WARPS, fast = threadIdx.x % TILE;
        i = by_rows ? slow : fast, j = by_rows ? fast : slow;
    }

    INLINE void fetch(View<AXES> view, char* matrix, i64 top, i64 left) {
        #pragma unroll
        for (int u = 0, i, j; u < TILE / WARPS; u++) {
            place(view, u, i, j);
            const bool inside = top + i < view.shape[AXES - 2] && left + j < view.shape[AXES - 1];
            char* address = matrix + (top + i) * view.strides[AXES - 2] + (left + j) * view.strides[AXES - 1];
            values[u] = inside ? load<T>(address) : T{};
        }
    }

    INLINE void share(View<AXES> view, T* tile) const {
        #pragma unroll
        for (int u = 0, i, j; u < TILE / WARPS; u++) {
            place(view, u, i, j);
            tile[i * (TILE + 1) + j] = values[u];
        }
    }
};

template <class T, int AXES> INLINE void product_by_tiles(Crew crew, View<AXES> out, View<AXES> a, View<AXES> b) {
    const i64 m = out.shape[AXES - 2], n = out.shape[AXES - 1], down = ceil_div(m, TILE), across = ceil_div(n, TILE);
    T *left = (T*)exchange, *right = left + TILE * (TILE + 1);
    const int i = threadIdx.x / TILE, j = threadIdx.x % TILE;
    constexpr int EACH = TILE / WARPS;
    for (i64 item = crew.block; item < out.count(AXES - 2) * down * across; item += crew.blocks) {
        i64 batch = item;
        const i64 column = peel(batch, across) * TILE, row = peel(batch, down) * TILE;
        T totals[EACH] = {};
        char *first = a.at(batch, AXES - 2), *second = b.at(batch, AXES - 2);
        TilePart<T, AXES> of_a, of_b;
        of_a.fetch(a, first, row, 0), of_b.fetch(b, second, 0, column);
        for (i64 next = TILE; next < a.shape[AXES - 1] + TILE; next += TILE) {
            of_a.share(a, left), of_b.share(b, right);
            __syncthreads();
            of_a.fetch(a, first, row, next), of_b.fetch(b, second, next, column);
            T sums[EACH] = {};
            #pragma unroll 8
            for (int k = 0; k < TILE; k++)
                for (int u = 0; u < EACH; u++)
                    sums[u] = multiply_add(left[(i + u * WARPS) * (TILE + 1) + k], right[k * (TILE + 1) + j], sums[u]);
            for (int u = 0; u < EACH; u++) totals[u] = Sum::combine(totals[u], sums[u]);
            __syncthreads();
        }
        char* corner = out.at(batch, AXES - 2) + (row + i) * out.strides[AXES - 2];
        corner += (column + j) * out.strides[AXES - 1];
        for (int u = 0; u < EACH; u++)
            if (row + i + u * WARPS < m && column + j < n) store(corner + u * WARPS * out.strides[AXES - 2], totals[u]);
    }
}

template <class T, int AXES> INLINE void matmul(Crew crew, View<AXES> out, View<AXES> a, View<AXES> b) {
    const bool column = out.shape[AXES - 1] == 1;
    if (column || out.shape[AXES - 2] == 1)
        product_with_column<T>(crew, column ? out : transposed(out), column ? a : transposed(b),
                               column ? b : transposed(a));
    else product_by_tiles<T>(crew, out, a, b);
}

// Whether cuBLAS would save more time than it takes to pause for it, which is about that of 1,024 steps along k.
INLINE bool product_is_large(i64 batches, i64 m, i64 n, i64 k) {
    if (m == 1 || n == 1 || (batches | m | n | k) >> 31) return false;  // cuBLAS counts in 32 bits.
    return ceil_div(batches * ceil_div(m, TILE) * ceil_div(n, TILE), gridDim.x) * ceil_div(k, TILE) * TILE > 1024;
}

// A team for each element of the result. Its size depends on the shapes alone, so every run gives the same bits.
template <class T, class Index, class Bound, int AXES>
INLINE void rows_product(Crew crew, View<AXES> out, View<1> data, View<1> indices, View<1> indptr, View<AXES> x) {
    const i64 items = out.count(AXES), width = AXES > 1 ? out.shape[1] : 1;
    if (!items) return;
    const int team = width >= 8 ? 1 : covering_team(data.shape[0] / out.shape[0], 2, 32);
    const Seat seat(crew, team);
    for (i64 lead = seat.first; lead < items; lead += seat.teams) {
        const i64 item = lead + seat.place;
        i64 row = item;
        char* column = x.pointer + (AXES > 1 ? peel(row, width) * x.strides[1] : 0);
        const i64 start = item < items ? load<Bound>(indptr.at(row, 1)) : 0;
        const i64 stop = item < items ? load<Bound>(indptr.at(row + 1, 1)) : 0;
        T sum{};
        #pragma unroll 4
        for (i64 entry = start + seat.lane; entry < stop; entry += team) {
            const T factor = load<T>(column + load<Index>(indices.at(entry, 1)) * x.strides[0]);
            sum = multiply_add(load<T>(data.at(entry, 1)), factor, sum);
        }
        sum = reduce_lanes<Sum>(team, sum);
        if (seat.lane == 0 && item < items) store(out.at(item, AXES), sum);
    }
}

// Searching and sorting

template <class T> struct Candidate { T value; i64 position; };  // A negative position: no candidate.

template <bool LARGEST> struct Extreme {
    template <class T> static INLINE bool beats(T x, T y) { return y == y && (x != x || (LARGEST ? x > y : x < y)); }
    template <class T> static INLINE Candidate<T> combine(Candidate<T> x, Candidate<T> y) {
        if (x.position < 0 || y.position < 0) return x.position < 0 ? y : x;
        return beats(x.value, y.value) || (!beats(y.value, x.value) && x.position < y.position) ? x : y;
    }
};

template <class T, class Op, int AXES> INLINE void arg_extreme(Crew crew, View<AXES - 1> out, View<AXES> a) {
    const i64 rows = a.count(AXES - 1), n = a.shape[AXES - 1];
    const int team = row_team(crew, crew.blocks, rows, n, covering_team(n, 4, 32));
    const Seat seat(crew, team);
    const Candidate<T> none{T{}, -1};
    for (i64 lead = seat.first; lead < rows; lead += seat.teams) {
        const i64 row = lead + seat.place, length = row < rows ? n : 0;
        char* values = a.at(row, AXES - 1);
        Candidate<T> best = none;
        #pragma unroll 4
        for (i64 j = seat.lane; j < length; j += team) {
            const T value = load<T>(values + j * a.strides[AXES - 1]);
            if (best.position < 0 || Op::beats(value, best.value)) best = {value, j};
        }
        best = reduce<Op>(team, best, none);
        if (seat.lane == 0 && row < rows) store(out.at(row, AXES - 1), best.position);
    }
}

// Each element counts those that go before it. That is quadratic, so it is for short rows only.
template <class T, bool POSITIONS, int AXES> INLINE void sort_by_rank(Crew crew, View<AXES> out, View<AXES> a) {
    const i64 n = a.shape[AXES - 1];
    for (i64 item = crew.thread(); item < a.count(AXES); item += crew.threads()) {
        i64 row = item, rank = 0;
        const i64 j = peel(row, n);
        char* values = a.at(row, AXES - 1);
        const T own = load<T>(values + j * a.strides[AXES - 1]);
        #pragma unroll 4
        for (i64 other = 0; other < n; other++) {
            const T value = load<T>(values + other * a.strides[AXES - 1]);
            rank += other < j ? !Extreme<true>::beats(value, own) : Extreme<true>::beats(own, value);
        }
        char* place = out.at(row, AXES - 1) + rank * out.strides[AXES - 1];
        if (POSITIONS) store(place, j);
        else store(place, own);
    }
}

// Each warp counts a stretch of the mask, learns how many lie before it, and writes its positions.
INLINE void nonzero(Crew crew, View<1> out, View<1> mask) {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const i64 n = mask.shape[0], stretch = ceil_div(n, crew.threads()) * 32;
    const i64 first = crew.thread() / 32 * stretch, last = minimum(first + stretch, n);
    i64 *of_warps = (i64*)exchange, count = 0, before = 0;
    for (i64 j = first + lane; j < last; j += 32) count += load<bool>(mask.at(j, 1));
    const i64 in_warp = reduce_lanes<Add>(32, count);
    if (lane == 0) of_warps[warp] = in_warp;
    publish(team_slots, reduce_block<Add>(count));
    grid_barrier();
    for (int block = lane; block < crew.block; block += 32) before += ((i64*)team_slots)[block];
    before = reduce_lanes<Add>(32, before + (lane < warp ? of_warps[lane] : 0));
    for (i64 start = first; start < last; start += 32) {
        const bool set = start + lane < last && load<bool>(mask.at(start + lane, 1));
        const u32 votes = __ballot_sync(~0u, set);
        if (set) store(out.at(before + __popc(votes & ((1u << lane) - 1)), 1), start + lane);
        before += __popc(votes);
    }
    grid_barrier();
}

// The last knot that is not above the key: -1 if it is below them all, and their count if it is above. It looks near
// the `last` answer first, at the same knots as NumPy, so that even unsorted ones give NumPy's result.
INLINE i64 find_piece(View<1> knots, i64 count, f64 key, i64 last) {
    constexpr int NEAR = 8;
    const auto knot = [&](i64 index) { return load<f64>(knots.at(index, 1)); };
    if (count && key > knot(count - 1)) return count;
    if (!count || key < knot(0)) return -1;
    i64 low = 1, high = count;
    if (count <= 4) {
        while (low < count && key >= knot(low)) low++;
        return low - 1;
    }
    const i64 near = last < 1 ? 1 : minimum(last, count - 3);
    if (key < knot(near)) {
        if (!(key < knot(near - 1))) return near - 1;
        low = near > NEAR && key >= knot(near - NEAR) ? near - NEAR : 0, high = near - 1;
    } else {
        if (key < knot(near + 1)) return near;
        if (key < knot(near + 2)) return near + 1;
        low = near + 2, high = near + NEAR < count - 1 && key < knot(near + NEAR) ? near + NEAR : count;
    }
    while (low < high) {
        const i64 middle = (low + high) / 2;
        if (key >= knot(middle)) low = middle + 1;
        else high = middle;
    }
    return low - 1;
}

// Among unsorted knots each answer depends on the one before, so one thread then finds them all.
INLINE void interp(Crew crew, View<1> out, View<1> x, View<1> knots, View<1> values, View<1> ends) {
    const auto read = [](View<1> view, i64 index) { return load<f64>(view.at(index, 1)); };
    const i64 count = minimum(knots.shape[0], values.shape[0]), n = out.shape[0];
    i64 descents = 0, low = 0;
    for (i64 j = threadIdx.x + 1; j < count; j += THREADS) descents += !(read(knots, j - 1) <= read(knots, j));
    const i64 workers = reduce_block<Add>(descents) ? 1 : crew.threads();
    for (i64 j = crew.thread() < workers ? crew.thread() : n; j < n; j += workers) {
        const f64 key = read(x, j);
        f64 y = key;
        if (key == key || count < 2) {
            low = find_piece(knots, count, key, low);
            y = low < 0 || low >= count ? read(ends, low >= 0) : read(values, low);
            if (low >= 0 && low < count - 1 && read(knots, low) != key) {
                const f64 x0 = read(knots, low), x1 = read(knots, low + 1), y0 = y, y1 = read(values, low + 1);
                const f64 slope = (y1 - y0) / (x1 - x0);
                // An infinity spoils the line from one end, and perhaps not that from the other.
                y = slope * (key - x0) + y0;
                if (y != y) y = slope * (key - x1) + y1;
                if (y != y && y0 == y1) y = y0;
            }
        }
        store(out.at(j, 1), y);
    }
    grid_barrier();
}

// Work in a fixed order. It is NumPy's, except that long work is regrouped where `Op` allows it. The groups depend
// on the sizes alone, never on the grid, so every run gives the same bits.

// A warp moves a stretch of a row at a time, and each of its threads combines the whole stretch in sequence.
template <class T, class Op> INLINE void scan_by_warp(char* to, i64 to_stride, char* from, i64 from_stride, i64 n) {
    constexpr int AHEAD = 8;  // Stretches on their way from memory.
    const int lane = threadIdx.x % 32;
    T total{}, coming[AHEAD], *stretch = (T*)exchange + (threadIdx.x & -32);
    #pragma unroll
    for (int u = 0; u < AHEAD; u++) coming[u] = u * 32 + lane < n ? load<T>(from + (u * 32 + lane) * from_stride) : T{};
    for (i64 start = 0; start < n; start += 32 * AHEAD) {
        #pragma unroll
        for (int u = 0; u < AHEAD; u++) {
            const i64 j = start + u * 32 + lane;
            stretch[lane] = coming[u];
            __syncwarp();
            if (j + 32 * AHEAD < n) coming[u] = load<T>(from + (j + 32 * AHEAD) * from_stride);
            T result = total = start || u ? Op::combine(total, stretch[0]) : stretch[0];
            #pragma unroll
            for (int other = 1; other < 32; other++) {
                total = Op::combine(total, stretch[other]);
                result = other == lane ? total : result;
            }
            __syncwarp();
            if (j < n) store(to + j * to_stride, result);
        }
    }
}

// A warp scans a piece of a row, gives `take` each position and its result, and returns the last. Every step puts the
// last result of one group before each of the next. So, rounded or not, sums of weights never fall, nor rise at a zero.
template <class T, class Op, class Take>
INLINE T scan_piece(char* from, i64 stride, i64 first, i64 end, T identity, Take take) {
    constexpr int ROUND = 8;
    const int lane = threadIdx.x % 32;
    T total = identity;
    for (i64 start = first + lane; start - lane < end; start += 32 * ROUND) {
        T values[ROUND];
        #pragma unroll
        for (int u = 0; u < ROUND; u++)
            values[u] = start + u * 32 < end ? load<T>(from + (start + u * 32) * stride) : identity;
        #pragma unroll
        for (int u = 0; u < ROUND; u++) {
            #pragma unroll
            for (int group = 1; group < 32; group *= 2) {
                const T before = shuffle(values[u], (lane & -2 * group) + group - 1);
                if (lane & group) values[u] = Op::combine(before, values[u]);
            }
            if (start + u * 32 < end) take(start + u * 32, Op::combine(total, values[u]));
            total = Op::combine(total, shuffle(values[u], 31));
        }
    }
    return total;
}

// Warps total the pieces of each row, one scans those totals, and they go over the pieces again.
template <class T, class Op, int AXES> INLINE void scan_in_pieces(Crew crew, View<AXES> out, View<AXES> a, T identity) {
    const i64 rows = a.count(AXES - 1), n = a.shape[AXES - 1];
    const i64 length = ceil_div(n, (rows == 1 ? 2048 : 4096 / rows) * 256) * 256, pieces = ceil_div(n, length);
    const int warp = threadIdx.x / 32 * crew.blocks + crew.block, warps = crew.blocks * WARPS;
    T *totals = (T*)part_slots, *running = totals + rows * pieces;
    #pragma unroll 1
    for (int pass = 0; pass < 2; pass++) {
        for (i64 item = warp; item < rows * pieces; item += warps) {
            i64 row = item;
            const i64 first = peel(row, pieces) * length;
            const T before = pass && first ? running[item - 1] : identity;
            char* to = out.at(row, AXES - 1);
            const auto take = [&](i64 j, T value) {
                if (pass) store(to + j * out.strides[AXES - 1], Op::combine(before, value));
            };
            const T total = scan_piece<T, Op>(a.at(row, AXES - 1), a.strides[AXES - 1], first,
                                              minimum(first + length, n), identity, take);
            if (!pass && threadIdx.x % 32 == 0) totals[item] = total;
        }
        grid_barrier();
        if (pass) return;
        for (i64 row = warp; row < rows; row += warps)
            scan_by_warp<T, Op>((char*)(running + row * pieces), sizeof(T), (char*)(totals + row * pieces), sizeof(T),
                                pieces);
        grid_barrier();
    }
}

template <class T, class Op, bool REGROUPS, int AXES>
INLINE void scan(Crew crew, View<AXES> out, View<AXES> a, T identity) {
    const i64 rows = a.count(AXES - 1), n = a.shape[AXES - 1];
    if (REGROUPS && n > 16384 && rows && rows <= 512) return scan_in_pieces<T, Op>(crew, out, a, identity);
    const int team = rows * 8 >= crew.threads() || n < 16 ? 1 : 32;
    const Seat seat(crew, team);
    for (i64 row = seat.first + seat.place; row < rows; row += seat.teams) {
        char *from = a.at(row, AXES - 1), *to = out.at(row, AXES - 1);
        if (team > 1) {
            scan_by_warp<T, Op>(to, out.strides[AXES - 1], from, a.strides[AXES - 1], n);
            continue;
        }
        T total{};
        for (i64 j = 0; j < n; j++) {
            const T value = load<T>(from + j * a.strides[AXES - 1]);
            store(to + j * out.strides[AXES - 1], total = j ? Op::combine(total, value) : value);
        }
    }
    __syncthreads();  // Before another routine takes `exchange`.
}

template <class Op, class T, class Term> INLINE T reduce_by_warp(i64 first, i64 end, T total, Term term) {
    #pragma unroll 4
    for (i64 at = first + threadIdx.x % 32; at < end; at += 32) total = Op::combine(total, term(at));
    return reduce_lanes<Op>(32, total);
}

// `order` lists the positions by offset, stably. The first of each run of equal offsets combines the whole run, and
// its warp helps with a long one. With no order, there are few positions, and a run may be anywhere among them.
template <class T, class Op, bool REGROUPS, int AXES>
INLINE void scatter(Crew crew, View<0> base, View<AXES> offsets, View<AXES> values, char* order, T identity) {
    constexpr int LONG = 1024;
    const i64 n = offsets.count(AXES), tile = maximum<i64>(LONG, ceil_div(n, PARTS));
    const int lane = threadIdx.x % 32;
    const bool regroups = REGROUPS && order && n > LONG;
    auto position = [&](i64 rank) { return order ? load<i64>(order + rank * 8) : rank; };
    auto offset = [&](i64 rank) { return load<i64>(offsets.at(position(rank), AXES)); };
    auto value = [&](i64 rank) { return load<T>(values.at(position(rank), AXES)); };

    T* tiles = (T*)part_slots;  // The totals of those that lie within one run.
    if (regroups) {
        for (i64 at = crew.thread() / 32; (at + 1) * tile <= n; at += crew.threads() / 32) {
            if (offset(at * tile) != offset((at + 1) * tile - 1)) continue;
            const T total = reduce_by_warp<Op>(at * tile, (at + 1) * tile, identity, value);
            if (lane == 0) tiles[at] = total;
        }
        grid_barrier();
    }
    for (i64 item = crew.thread(); item - lane < n; item += crew.threads()) {
        const i64 own = item < n ? offset(item) : 0;
        bool first = item < n;
        for (i64 rank = order && item ? item - 1 : 0; item < n && rank < item; rank++) first &= offset(rank) != own;
        i64 end = n;
        if (first && order) {
            i64 last = item, step = 1;
            for (; last + step < n && offset(last + step) == own; step *= 2) last += step;
            while (step /= 2) last += last + step < n && offset(last + step) == own ? step : 0;
            end = last + 1;
        }
        const bool helped = regroups && first && end - item > LONG;
        T total = first ? load<T>(base.pointer + own) : identity;
        if (first && !helped) {
            #pragma unroll 8
            for (i64 rank = order && overwrites<Op> ? end - 1 : item; rank < end; rank++) {
                const T term = value(rank);
                total = order || offset(rank) == own ? Op::combine(total, term) : total;
            }
        }
        if (const u32 asking = regroups ? __ballot_sync(~0u, helped) : 0) {  // Only one, as the run outlasts the warp.
            const i64 start = item - lane + __ffs(asking) - 1, stop = shuffle(end, __ffs(asking) - 1);
            const i64 low = ceil_div(start, tile), high = maximum(low, stop / tile);
            T run = reduce_by_warp<Op>(start, minimum(low * tile, stop), identity, value);
            run = Op::combine(run, reduce_by_warp<Op>(low, high, identity, [&](i64 at) { return tiles[at]; }));
            run = Op::combine(run, reduce_by_warp<Op>(high * tile, stop, identity, value));
            if (helped) total = Op::combine(total, run);
        }
        if (first) store(base.pointer + own, total);
    }
    if (regroups) grid_barrier();
}

// Integer sums are the same in any order. T is u32 or u64.
template <class T, int AXES> INLINE void add_at(Crew crew, View<0> base, View<AXES> offsets, View<AXES> values) {
    for (i64 item = crew.thread(); item < offsets.count(AXES); item += crew.threads()) {
        T* total = in_global_memory<T>(base.pointer + load<i64>(offsets.at(item, AXES)));
        atomicAdd(total, load<T>(values.at(item, AXES)));
    }
}
