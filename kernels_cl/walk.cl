// Runs many dependent steps in one launch, on a CPU that can use the host's addresses.
//
// Each work-item of the launch is a worker. It takes the items of its own share of a step, which
// keeps its data in its own cache, and then helps with the other shares. So one worker alone gets
// through any table, and none waits for another to start. A worker that has waited long for a step
// to end, as when threads share a core, stops the walk, and the host launches the rest anew.
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable

#define MOST_BUFFERS 64
// The longest wait is about 0.3 ms.
#if defined(__clang__) && defined(__x86_64__)
#define PAUSE() __builtin_ia32_pause()
#define MOST_PAUSES 16000
#else
#define PAUSE()
#define MOST_PAUSES 800000
#endif
// PoCL ignores mem_fence, which is harmless only under the strict ordering of x86.
#if defined(__clang__) && !defined(__x86_64__) && !defined(__SPIR__)
#define FENCE() __sync_synchronize()
#else
#define FENCE() mem_fence(CLK_GLOBAL_MEM_FENCE)
#endif

// Counters that different workers write are 128 bytes apart. All are 0 when a run starts.
typedef struct {
    ulong step, is_stopped, unused[14];
    ulong finished_items, also_unused[15];
    struct {
        ulong next, unused[15];  // the step in the high half, and the share's next item in the low
    } shares[];
} Progress;

// A table starts with the offset of each step. A step is followed by the places of its buffers
// among the addresses, and then by its other arguments.
typedef struct {
    int function, buffer_count, across, down;
} Step;

// A launch runs the steps from `first` until `end`. The first of the addresses is the table's.
typedef struct {
    ulong progress, addresses;
    int first, end;
} Walk;

typedef struct {
    Walk walk;
    int index, count;  // of the workers
    int step, function, shares_tried, items_taken;
    uint item, end_item;  // claimed, and still to run
    size_t grid[4];  // the item's two coordinates, then their limits
    __global void *buffers[MOST_BUFFERS];
    __global const void *scalars;
} Worker;

#define PROGRESS(worker) ((volatile __global Progress *)(worker)->walk.progress)

// Joins the present step. False if that is not this launch's to run.
INLINE bool join_step(Worker *worker) {
    worker->step = PROGRESS(worker)->step;
    FENCE();
    if (worker->step < worker->walk.first || worker->step >= worker->walk.end) return false;
    if (PROGRESS(worker)->is_stopped) return false;
    __global const ulong *addresses = (__global const ulong *)worker->walk.addresses;
    __global const int *table = (__global const int *)addresses[0];
    __global const Step *step = (__global const Step *)(table + table[worker->step]);
    __global const int *places = (__global const int *)(step + 1);
    NO_UNROLL for (int i = 0; i < step->buffer_count; i++)
        worker->buffers[i] = (__global void *)addresses[places[i]];
    worker->scalars = places + step->buffer_count;
    worker->function = step->function;
    worker->grid[2] = step->across;
    worker->grid[3] = step->down;
    worker->shares_tried = worker->items_taken = 0;
    return true;
}

// Takes a third of what is left of a share, since each atomic waits for all earlier stores.
INLINE bool claim_items(Worker *worker) {
    const ulong items = worker->grid[2] * worker->grid[3], tag = (ulong)worker->step << 32;
    NO_UNROLL for (; worker->shares_tried < worker->count; worker->shares_tried++) {
        const int share = (worker->index + worker->shares_tried) % worker->count;
        const ulong begin = tag + items * share / worker->count;
        const ulong end = tag + items * (share + 1) / worker->count;
        volatile __global ulong *next = &PROGRESS(worker)->shares[share].next;
        ulong seen, item, count;
        do {
            seen = *next;
            item = seen > begin ? seen : begin;
            count = (end - item + 2) / 3;
        } while (item < end && atom_cmpxchg(next, seen, item + count) != seen);
        if (item < end) {
            worker->item = item;
            worker->end_item = item + count;
            worker->items_taken += count;
            return true;
        }
    }
    return false;
}

INLINE bool take_item(Worker *worker) {
    if (worker->item == worker->end_item && !claim_items(worker)) return false;
    worker->grid[0] = worker->item % (uint)worker->grid[2];
    worker->grid[1] = worker->item++ / (uint)worker->grid[2];
    return true;
}

// Whoever finishes a step's last item opens the next step. False if this worker leaves.
INLINE bool leave_step(Worker *worker) {
    volatile __global Progress *progress = PROGRESS(worker);
    const ulong taken = worker->items_taken, items = worker->grid[2] * worker->grid[3];
    FENCE();
    if (taken && atom_add(&progress->finished_items, taken) + taken == items) {
        progress->finished_items = 0;
        FENCE();
        progress->step = worker->step + 1;
    }
    if (worker->step + 1 == worker->walk.end) return false;
    NO_UNROLL for (int pauses = 0; pauses < MOST_PAUSES; pauses++) {
        if (progress->step > worker->step) return true;
        PAUSE();
    }
    progress->is_stopped = 1;
    return false;
}

// Gives the worker its next item, if any is left. A new worker's step is -1.
OUT_OF_LINE bool next_item(Worker *worker) {
    while (worker->step < 0 || !take_item(worker))
        if ((worker->step >= 0 && !leave_step(worker)) || !join_step(worker)) return false;
    return true;
}
