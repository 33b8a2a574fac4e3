// The kernel: each thread loads one member, and runs the solver's translated loops on it. A member
// that has spent its budget, or wants the other method, saves itself and joins a queue.

// `origin` says where each of the state's and the parameters' numbers is, and `columns` which of
// those places each direction differentiates by.
INLINE void load(
    Thread& z, const Long* origin, const double* shared, const double* own, const Long* columns
) {
    const auto number = [&](Long from) { return from < OWN ? shared[from] : own[from - OWN]; };
    const auto load_dual = [&](double* dual, Long from) {
        dual[0] = number(from);
        UNROLL for (int d = 1; d < LANES; d++) dual[d] = from == columns[d - 1];
    };
    UNROLL for (int i = 0; i < z.size.n; i++) load_dual(z.work.y + i * LANES, origin[i]);
    origin += z.size.n;
    UNROLL for (int i = 0; i < z.size.parameters; i++) z.model.p[i] = number(origin[i]);
    UNROLL for (int i = 0; i < z.size.actives; i++)
        load_dual(z.model.p + z.size.parameters + i * LANES, origin[active(i)]);
    memory_of(z)[0] = z.span.direction;
}

// Copy what a member takes from one launch to the next, to its row of `saved` or from there.
template <bool saving> INLINE void carry(Thread& z, double* saved) {
    const auto move = [&](void* part, int bytes) {
        memcpy(saving ? saved : part, saving ? part : saved, bytes);
        saved += bytes / 8;
    };
#define MOVE(path) move(&z.path, sizeof(z.path));
#define ADD_SIZE(path) +sizeof(z.path)
    static_assert(CARRIED(ADD_SIZE) + 8 * MEMORY == 8 * SAVED, "Python allocates these.");
    CARRIED(MOVE)
    if (GUARD_COUNT) move(memory_of(z), 8 * MEMORY);
}

// The first launch takes the members in order, and later ones take them from `queue`. Each array
// that has rows for members starts with the batch's first. `counters` has, for each method, how
// many have joined its row of `next`, of `batch` entries; then a member, counted from 1, that needs
// pivoting; then a lacking motion. The settings are arguments, which take no registers. Without the
// second bound, the compiler may spill nearly everything to fit more threads.
KERNEL __launch_bounds__(128, 1) march(
    Long count, Long first, Long budget, const int* queue, int* next, int* counters, Long batch,
    double start, double end, double max_step, Long max_steps, double rtol, double* saved,
    double* numbers, Long* indices, Long samples, const double* own, Long own_size,
    Long with_values, double* y, double* ends, double* slopes, Long all_directions, Long direction,
    Long directions, Long width, Long* summaries
) {
    if (item() >= count) return;
    const Long member = first ? item() : queue[item()];
    Thread z{};
    constexpr Long n = z.size.n;
    z.span = {start, end, end < start ? -1.0 : 1.0, samples + 1};
    z.settings.rtol = rtol;
    z.settings.max_step = max_step, z.settings.max_steps = max_steps, z.host.pause_every = budget;
    z.results = {
        width, directions, with_values != 0, indices,
        y + with_values * member * n * samples, ends + with_values * member * (n + 1),
        slopes + (member * all_directions + direction) * width,
    };
    // The parts of `numbers` and `indices`, in the order in which members.py joins them.
    z.settings.atol = numbers;
    z.settings.fields = z.settings.atol + n;
    z.settings.invariants = z.settings.fields + n * z.settings.has_fields;
    z.location.nodes = z.settings.invariants + n * z.settings.invariant_count;
    z.span.times = z.location.nodes + NODE_COUNT;
    const double* shared = z.span.times + (samples + 2) * LANES;
    indices += samples;
#define POINT_TO_FACTS(name) z.facts.name = indices, indices += GUARD_COUNT;
    GUARD_TABLE(POINT_TO_FACTS)
    load(z, indices, shared, own + member * own_size, indices + n + z.size.parameters + direction);

    if (first) begin(z); else carry<false>(z, saved + member * SAVED);
    advance(z);
    if (z.progress.status == PAUSED) {
        carry<true>(z, saved + member * SAVED);
        next[z.control.method * batch + atomicAdd(counters + z.control.method, 1)] = member;
        return;
    }
    if (z.progress.status != RAISED) finish(z);
    if (z.progress.status == NEEDS_PIVOTS) atomicMax(counters + 2, (int)member + 1);
    if (z.lacking_motion) {
        atomicMax(counters + 3, (int)z.lacking_motion);
        return;
    }
    Long* summary = summaries + member * SUMMARY;  // Of several passes, the worst ending counts.
    summary[STATUS] = greatest(summary[STATUS], z.progress.status);
    summary[STEP_COUNT] = greatest(summary[STEP_COUNT], z.progress.steps);
    summary[DOUBTED] |= z.events.doubted;
}
