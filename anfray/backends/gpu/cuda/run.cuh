// The state of a running program. Every thread runs the scalar code and keeps its own copy, and the copies agree.

struct Buffer {
    char* pointer;
    i64 size;
    i32 count;
    u32 released;  // The epoch in which its count last fell.
};

// What a pause hands to the host, and what the host hands back. The host reads and writes this layout in messages.py.
struct State {
    i64 site;  // 0 at the start and at the end.
    i64 depth, stack_top;
    u64 words[STATE_WORDS];
    u64 frame[FRAME_WORDS + 1];
    Buffer buffers[NEAR_BUFFERS + 1];

    template <class T> INLINE void set(int word, T value) { words[word] = bits_as<u64>(value); }
};

struct Message {
    const Message* relayed;  // Inside a graph, the real message. The rest of this one is then empty.
    State* reply;
    char* workspace;
    i64 depth_limit, work_limit;
    i64 buffer_count;
    Buffer* far_buffers;  // A table for each block, once there are more than NEAR_BUFFERS.
    u64* stacks;          // A call stack for each block.
    i64 stack_words;
    State state;
    u64 inputs[INPUT_WORDS + 1];
};

// One thread's part in each result of a loop nest.
template <int RESULTS> struct Shares { u64 at[RESULTS ? RESULTS : 1]; };

__device__ __align__(64) char dead[DEAD_BYTES];
__device__ Slot result_slots[2][MAX_RESULTS + 1][MAX_BLOCKS];
__shared__ Buffer near_buffers[NEAR_BUFFERS + 1];

// The owner of a free buffer of about this size, negated if another block may still be using it; or 0.
OUTLINE int find_buffer(const Buffer* buffers, int count, i64 size, u32 epoch) {
    int found = 0;
    __syncthreads();
    for (int first = 0; first < count && found <= 0; first += 32) {
        const int index = first + threadIdx.x % 32;
        const Buffer& buffer = buffers[minimum(index, count - 1)];
        const bool fits = index < count && !buffer.count && size <= buffer.size && buffer.size / 2 <= size + 512;
        const u32 any = __ballot_sync(~0u, fits), idle = __ballot_sync(~0u, fits && buffer.released != epoch);
        if (idle) found = first + __ffs(idle);
        else if (any) found = -(first + __ffs(any));
    }
    __syncthreads();
    return found;
}

// The frame holds the variables that outlive many pauses. Copying it in a loop keeps it in memory.
template <class To, class From> INLINE void copy_frame(To& to, const From& from) {
    if (FRAME_WORDS == 0) return;
    #pragma unroll 1
    for (int at = 0; at < minimum(sizeof(To), sizeof(From)); at += 8)
        memcpy((char*)&to + at, (const char*)&from + at, 8);
}

// A look at the clock costs two barriers, so it is seldom. A guess that is 100 times too low then doubles a slice.
constexpr i64 FULL_TANK = TIME_SLICE < 500000 ? TIME_SLICE : 500000;
__device__ u64 slice_end;
__device__ bool slice_ended;

// One thread reads the clock, as all must agree.
REPEATED bool slice_is_over() {
    if (blockIdx.x == 0 && threadIdx.x == 0) slice_ended = nanoseconds() >= slice_end;
    grid_barrier();
    const bool over = slice_ended;
    grid_barrier();
    return over;
}

struct Run {
    const Message& message;
    Buffer* buffers;
    i64 depth, stack_top;
    i64 fuel = FULL_TANK;          // A guess at the nanoseconds left until the next look at the clock.
    u32 epoch = 1;                 // Counts barriers.
    u64 reading = 0, writing = 0;  // The regions of memory used since the last one.

    INLINE Run(const Message& message)
        : message(message), depth(message.state.depth), stack_top(message.state.stack_top) {
        if (leads()) slice_end = nanoseconds() + TIME_SLICE;
        buffers = near_buffers;
        if (NEAR_BUFFERS == 0) return;
        if (message.far_buffers) buffers = message.far_buffers + blockIdx.x * message.buffer_count;
        else if (threadIdx.x < message.buffer_count) buffers[threadIdx.x] = message.state.buffers[threadIdx.x];
        __syncthreads();
    }

    INLINE bool leads() const { return blockIdx.x == 0 && threadIdx.x == 0; }

    INLINE void stop(i64 site) {
        State& reply = *message.reply;
        if (leads()) reply.site = site, reply.depth = depth, reply.stack_top = stack_top;
        if (NEAR_BUFFERS == 0 || site == 0 || message.far_buffers) return;
        __syncthreads();
        if (blockIdx.x || threadIdx.x >= message.buffer_count) return;
        const Buffer& buffer = buffers[threadIdx.x];
        reply.buffers[threadIdx.x] = {buffer.pointer, buffer.size, buffer.count, 0};  // Epochs start anew.
    }

    INLINE bool must_rest(int cost) {
        if ((fuel -= cost) >= 0) return false;
        fuel = FULL_TANK;
        return slice_is_over();
    }

    // Memory

    INLINE void barrier() {
        grid_barrier();
        reading = writing = 0;
        epoch++;
        fuel -= gridDim.x == 1 ? 300 : 2000;
    }

    INLINE void touch(u64 reads, u64 writes) {
        if ((writing & (reads | writes)) | (reading & writes)) barrier();
        reading |= reads;
        writing |= writes;
    }

    // Small work that writes nothing is done by each block for itself, so that no block waits for another.
    INLINE Crew crew(bool alone) const { return alone ? Crew{0, 1} : Crew{(int)blockIdx.x, (int)gridDim.x}; }

    // By turns, so that a fast block does not overwrite what a slow one has yet to collect.
    INLINE Slot* slots(int result, int barriers_ago) const { return result_slots[(epoch - barriers_ago) & 1][result]; }

    INLINE void spend(i64 work, int weight) { fuel -= 500 + (work * weight >> (37 - __clz(gridDim.x))); }

    // The owner of a buffer with a count of 1, or 0 if the host must add one.
    INLINE int allocate(i64 size) {
        int owner = find_buffer(buffers, message.buffer_count, size, epoch);
        if (owner < 0) {
            // One more small buffer costs less than a barrier on every trip of a loop.
            if (gridDim.x > 1 && size <= 1 << 20 && message.buffer_count < NEAR_BUFFERS) return 0;
            barrier();
            owner = -owner;
        }
        if (owner && threadIdx.x == 0) buffers[owner - 1].count = 1;
        return owner;
    }

    // An input's owner is negative, and is not counted.
    INLINE void retain(int owner) {
        if (owner > 0 && threadIdx.x == 0) buffers[owner - 1].count++;
    }

    INLINE void release(int owner) {
        if (owner <= 0 || threadIdx.x) return;
        buffers[owner - 1].count--;
        buffers[owner - 1].released = reading | writing ? epoch : 0;
    }

    // Calls

    INLINE u64* stack() const { return message.stacks + blockIdx.x * message.stack_words + stack_top; }
};
