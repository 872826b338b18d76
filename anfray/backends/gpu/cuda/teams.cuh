// Threads that work together. A crew is the blocks that share one piece of array work. A team is the threads that
// share one row of it: a power of two up to THREADS, or the whole crew.

constexpr int WARPS = THREADS / 32;

struct Crew {
    int block, blocks;
    INLINE int thread() const { return block * THREADS + threadIdx.x; }
    INLINE int threads() const { return blocks * THREADS; }
};

// Launches on a device never overlap, and none leaves anything here for the next.
__device__ u32 arrived;
struct __align__(16) Slot { u64 words[2]; };
__device__ Slot team_slots[MAX_BLOCKS];

// The arrivals add up to 2^31, so the last one flips the top bit and leaves the counter ready for next time.
REPEATED void grid_barrier() {
    __syncthreads();
    if (gridDim.x == 1) return;
    if (threadIdx.x == 0) {
        const u32 before = add_release(&arrived, blockIdx.x ? 1 : (1u << 31) - (gridDim.x - 1));
        while (!((before ^ load_acquire(&arrived)) >> 31)) {}
    }
    __syncthreads();
}

INLINE void team_barrier(int team) {
    if (team > THREADS) grid_barrier();
    else if (team > 32) __syncthreads();
    else __syncwarp();
}

template <class T> INLINE T shuffle(T value, int source) {
    struct Words { u32 at[(sizeof(T) + 3) / 4]; } words = bits_as<Words>(value);
    #pragma unroll
    for (int i = 0; i < sizeof(Words) / 4; i++) words.at[i] = __shfl_sync(~0u, words.at[i], source);
    return bits_as<T>(words);
}

// Every thread of a team gets the very same bits from these, as control flow that depends on them must agree.
template <class Op, class T> INLINE T reduce_lanes(int team, T value) {
    #pragma unroll
    for (int gap = 16; gap; gap /= 2)
        if (gap < team) value = Op::combine(value, shuffle(value, (threadIdx.x & 31) ^ gap));
    return team > 1 ? shuffle(value, threadIdx.x & 31 & -team) : value;
}

__shared__ Slot warp_slots[WARPS];

template <class Op, class T> INLINE T reduce_in_block(int team, T value) {
    value = reduce_lanes<Op>(minimum(team, 32), value);
    if (team <= 32) return value;
    if (threadIdx.x % 32 == 0) *(T*)&warp_slots[threadIdx.x / 32] = value;
    __syncthreads();
    value = *(T*)&warp_slots[(threadIdx.x & -team) / 32 + (threadIdx.x & (team / 32 - 1))];
    __syncthreads();
    return reduce_lanes<Op>(team / 32, value);
}

template <class Op, class T> REPEATED T reduce_block(T value) { return reduce_in_block<Op>(THREADS, value); }

// Across blocks: each publishes its part, all meet at a barrier, and each collects.
template <class T> INLINE void publish(Slot* slots, T value) {
    if (threadIdx.x == 0) ((T*)slots)[blockIdx.x] = value;
}

template <class Op, class T> REPEATED T collect(Slot* slots, T identity) {
    T value = identity;
    #pragma unroll 5
    for (int block = threadIdx.x % 32; block < gridDim.x; block += 32) value = Op::combine(value, ((T*)slots)[block]);
    return reduce_lanes<Op>(32, value);
}

template <class Op, class T> OUTLINE T reduce_across_blocks(T value, T identity) {
    publish(team_slots, value);
    grid_barrier();
    value = collect<Op>(team_slots, identity);
    grid_barrier();
    return value;
}

template <class Op, class T> INLINE T reduce(int team, T value, T identity) {
    value = reduce_in_block<Op>(minimum(team, THREADS), value);
    return team > THREADS ? reduce_across_blocks<Op>(value, identity) : value;
}

// The smallest team, up to `limit`, that covers `length` elements when each thread takes `each`.
INLINE int covering_team(i64 length, int each, int limit) {
    int team = 1;
    #pragma unroll
    for (int doubling = 1; doubling < THREADS; doubling *= 2)
        if (team < limit && team * each < length) team *= 2;
    return team;
}

// The team for rows that are reduced: at least `team`, and more where a crew of `blocks` would be left idle.
INLINE int row_team(Crew crew, int blocks, i64 rows, i64 length, int team) {
    if (rows * team * 2 > MAX_BLOCKS * THREADS) return team;  // On any grid, so it may be a constant for the compiler.
    if (rows * 2 <= blocks && length > rows * 16384) return crew.threads();
    #pragma unroll
    for (int doubling = 1; doubling < THREADS; doubling *= 2)
        if (team < THREADS && team < length && rows * team * 2 <= blocks * THREADS) team *= 2;
    return team;
}

// Where a thread stands when its crew splits into teams of this size. Teams that share a warp, and teams of several
// warps that share a block, use the same barriers. So they make the same trips, even one that is left without a row.
struct Seat {
    int lane, teams;
    int first, place;  // The first team of that group, and this one's place in it.
    INLINE Seat(Crew crew, int size) {
        const int shift = 31 - __clz(size), within = size > 32 ? threadIdx.x : threadIdx.x % 32;
        lane = size > THREADS ? crew.thread() : threadIdx.x & (size - 1);
        teams = size > THREADS ? 1 : crew.threads() >> shift;
        first = size > THREADS ? 0 : (crew.block * THREADS + (size > 32 ? 0 : threadIdx.x & -32)) >> shift;
        place = size > THREADS ? 0 : within >> shift;
    }
};

// Splits off the fastest index of a flat position.
INLINE i64 peel(i64& position, i64 extent) {
    const i64 rest = (u64)position / (u64)extent, index = position - rest * extent;
    position = rest;
    return index;
}
