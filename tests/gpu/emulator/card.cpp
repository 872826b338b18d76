// An emulated card: its memory, and a scheduler that gives each CUDA thread a stack and runs one at a time.
//
// A thread runs until it must wait, and a warp or a block until all of its threads must. The order is drawn anew each
// time. That is as far apart as CUDA lets threads drift, so a missing barrier soon gives a wrong answer.

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "card.h"

Index threadIdx, blockIdx, gridDim;
unsigned long clock_step = 5000000;  // Each look finds the clock so many nanoseconds on, however slow the emulator is.

namespace {

constexpr int WARP = 32, GARBAGE = 0xff;  // As a float, the garbage is NaN.
constexpr size_t STACK_BYTES = 256 << 10;

enum class State { READY, WAITING, POLLING, DONE };

struct Thread {
    jmp_buf start, paused;
    State state;
    bool started;
};

struct Meeting {
    int arrived = 0, line = 0;
    unsigned given[WARP], shared[WARP];
};

struct Block {
    Meeting all;
    std::vector<Meeting> warps;
    std::vector<char> memory;  // Its __shared__ variables, while another block has their place.
};

struct Range { const char *low, *high; };

std::mutex busy;
std::map<const char*, size_t> allocations;
Range recent[256];

std::deque<Thread> threads;
std::vector<Block> blocks;
std::minstd_rand dice;
jmp_buf scheduler;
Thread* current;
const Kernel* kernel;
const void* parameter;
int block_size;
long events;  // Whatever could let a waiting thread go on.
char problem[200];

void leave(State state) {
    current->state = state;
    if (!_setjmp(current->paused)) _longjmp(scheduler, 1);
}

void fail(const char* what, long detail) {
    char* end = problem + snprintf(problem, sizeof problem, "thread %u of block %u ", threadIdx.x, blockIdx.x);
    snprintf(end, problem + sizeof problem - end, what, detail);
    _longjmp(scheduler, 1);
}

void thread_main() {
    if (!_setjmp(current->start)) _longjmp(scheduler, 1);
    kernel->run(parameter);
    events++;
    leave(State::DONE);
}

// Only a thread's first step goes through a context, since each switch of one is a system call.
void add_thread() {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
    context.uc_stack.ss_size = STACK_BYTES - threads.size() % 61 * 320;  // Or all tops would share a line of the cache.
    makecontext(&context, thread_main, 0);
    current = &threads.emplace_back();
    if (!_setjmp(scheduler)) setcontext(&context);
}

Thread& thread_at(int number) { return threads[blockIdx.x * block_size + number]; }

void meet(Meeting& meeting, int first, int count, int line) {
    if (meeting.arrived && meeting.line != line) fail("waits at line %ld, and its neighbours at another", line);
    meeting.line = line;
    if (++meeting.arrived < count) return leave(State::WAITING);
    meeting.arrived = 0, events++;
    memcpy(meeting.shared, meeting.given, sizeof meeting.given);
    for (int number = first; number < first + count; number++) thread_at(number).state = State::READY;
    leave(State::READY);
}

bool run_thread(int number) {
    current = &thread_at(number);
    if (current->state != State::READY || *problem) return false;
    threadIdx.x = number;
    if (!_setjmp(scheduler)) _longjmp(std::exchange(current->started, true) ? current->paused : current->start, 1);
    return true;
}

bool run_warp(int warp) {
    for (bool any = false;; any = true) {
        bool ran = false;
        for (int lane = 0, turn = dice() % WARP; lane < WARP; lane++) ran |= run_thread(warp * WARP + (lane ^ turn));
        if (!ran) return any;
    }
}

std::vector<int> shuffled(int count) {
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), dice);
    return order;
}

// Whether all of its threads have ended.
bool run_block(int number) {
    blockIdx.x = number;
    std::vector<char>& memory = blocks[number].memory;
    std::copy(memory.begin(), memory.end(), kernel->shared_start);
    for (int at = 0; at < block_size; at++)
        if (thread_at(at).state == State::POLLING) thread_at(at).state = State::READY;
    for (bool ran = true; std::exchange(ran, false);)
        for (int warp : shuffled(block_size / WARP)) ran |= run_warp(warp);
    std::copy(kernel->shared_start, kernel->shared_stop, memory.begin());
    for (int at = 0; at < block_size; at++)
        if (thread_at(at).state != State::DONE) return false;
    return true;
}

Range allocation_at(const char* address) {
    auto after = allocations.upper_bound(address);
    if (after == allocations.begin()) return {};
    const auto [low, size] = *--after;
    return {low, low + size};
}

}  // namespace

extern "C" {

// For kernels

void sync_block(int line) { meet(blocks[blockIdx.x].all, 0, block_size, line); }

const unsigned* sync_warp(unsigned value, int line) {
    Meeting& meeting = blocks[blockIdx.x].warps[threadIdx.x / WARP];
    meeting.given[threadIdx.x % WARP] = value;
    meet(meeting, threadIdx.x / WARP * WARP, WARP, line);
    return meeting.shared;
}

unsigned arrive(unsigned* counter, unsigned amount) { return events++, std::exchange(*counter, *counter + amount); }

unsigned poll_counter(unsigned* counter) { return leave(State::POLLING), *counter; }

unsigned long read_clock() {
    static unsigned long now;
    return now += clock_step;
}

void cudaGraphSetConditional(unsigned long long condition, unsigned value) { *(unsigned*)condition = value; }

void check_access(const char* address, int size, int alignment) {
    Range& range = recent[(size_t)address >> 12 & 255];
    if (address < range.low || address + size > range.high) range = allocation_at(address);
    if (address + size > range.high) fail("reaches outside every allocation, at %#lx", (long)address);
    if ((size_t)address & (alignment - 1)) fail("reaches for a misaligned value, at %#lx", (long)address);
}

// For the host

void admit(char* address, size_t size) {
    std::lock_guard lock(busy);
    allocations[address] = size;
}

char* allocate(size_t size) {
    // Beyond its end there is a gap, so that a stray access lands in no neighbour.
    char* address = (char*)memset(aligned_alloc(512, size / 512 * 512 + 1024), GARBAGE, size);
    return admit(address, size), address;
}

void release(char* address) {
    std::lock_guard lock(busy);
    memset(address, GARBAGE, allocations[address]);
    allocations.erase(address);
    std::fill(std::begin(recent), std::end(recent), Range{});
    free(address);
}

bool is_allocated(char* address, size_t size) {
    std::lock_guard lock(busy);
    return address + size <= allocation_at(address).high;
}

// What went wrong, or nothing.
const char* launch(const Kernel* launched, int block_count, int thread_count, const void** parameters) {
    std::lock_guard lock(busy);
    kernel = launched, parameter = *parameters, gridDim.x = block_count, block_size = thread_count, *problem = 0;
    while (threads.size() < (size_t)block_count * block_size) add_thread();
    for (int number = 0; number < block_count * block_size; number++)
        threads[number].state = State::READY, threads[number].started = false;
    const std::vector<char> garbage(kernel->shared_stop - kernel->shared_start, GARBAGE);
    blocks.assign(block_count, {{}, std::vector<Meeting>(block_size / WARP), garbage});
    for (;;) {
        const long before = events;
        bool done = true;
        for (int number : shuffled(block_count)) done &= run_block(number);
        if (done || *problem) return problem;
        if (events == before) return "threads wait at a barrier that others never reach";
    }
}
}
