// What the solver's translated loops need of a GPU's thread: its version of native/host.py and of
// native/logs.py. No rule of the solver is stated here. program.py says what comes before and after.

// A member's rows of results. They are the samples by state and time, the last state and time.
struct Results {
    Long width, directions;  // `width` results have slopes, in so many directions.
    bool with_values;
    const Long* places;      // Of each sample, among the times as the user gave them.
    double *y, *ends, *slopes;
};

struct Thread : SolverState {
    Results results;
    Long unpivoted;       // Steps whose factors needed pivoting.
    Long lacking_motion;  // A sliding motion that this kernel was not compiled for.
    Guards saved_guards;
    double saved_memory[MEMORY];
};

INLINE Thread& thread_of(SolverState& z) { return static_cast<Thread&>(z); }
INLINE double* memory_of(SolverState& z) { return z.model.p + z.size.parameters - MEMORY; }

// The host then compiles that motion too, and starts again.
INLINE void lacks_motion(SolverState& z, Long motion) {
    z.progress.status = RAISED;
    thread_of(z).lacking_motion = motion;
}

// A kernel has one method, so a member that changes its method pauses.
INLINE void connect(SolverState& z, bool) {
    if (z.control.method != METHOD && z.progress.status == RUNNING) z.progress.status = PAUSED;
}

INLINE void save_guards(SolverState& z, bool restore) {
    Guards& saved = thread_of(z).saved_guards;
    double* memory = thread_of(z).saved_memory;
    (restore ? z.guards : saved) = restore ? saved : z.guards;
    copy(restore ? memory_of(z) : memory, restore ? memory : memory_of(z), MEMORY);
}

INLINE void write_result(SolverState& z, Long j, const double* dual) {
    const Results& r = thread_of(z).results;
    const Long split = z.size.n * (z.span.samples - 1);
    if (r.with_values) *(j < split ? r.y + j : r.ends + (j - split)) = dual[0];
    UNROLL for (int d = 0; d < LANES - 1; d++)
        if (d < r.directions && j < r.width) r.slopes[d * r.width + j] = dual[1 + d];
}

INLINE void write_sample(SolverState& z, const double* time, const double* y) {
    const Long count = z.span.samples - 1, sample = z.progress.sample;
    const bool last = sample == count;
    const Long first = last ? z.size.n * count : thread_of(z).results.places[sample];
    UNROLL for (int i = 0; i < z.size.n; i++)
        write_result(z, first + i * (last ? 1 : count), y + i * LANES);
    if (last) write_result(z, first + z.size.n, time);
}

// Samples after a terminal event are NaN with no derivative. After a failure, all is NaN.
INLINE void skip_samples(SolverState& z, Long end) {
    const double nan = infinity() - infinity();
    double y[LENGTH], time[LANES];
    EACH y[i] = z.progress.status >= UNDEFINED || i % LANES == 0 ? nan : 0;
    fill(time, nan, LANES);
    time[0] = z.progress.t;
    for (; z.progress.sample < end; z.progress.sample++) write_sample(z, time, y);
}

// A thread keeps no tape and no logs, and it has nothing to ask.
#define record(...)
#define log_step(...)
#define log_event(...)
#define ask(...)

// The generated kernels follow this text, each as a function named for its kind.
#define call(z, kind, ...) kernel_##kind(z, __VA_ARGS__)
#define call_method(z, kind, vector) method_##kind(z, vector)

// The steps invert only the tolerances, for which the leading 32 bits will do. An exact division
// branches, and that keeps all stages alive until the last weight is known: too many for registers.
INLINE double reciprocal(double x) {
#ifdef __CUDA_ARCH__
    asm("rcp.approx.ftz.f64 %0, %0;" : "+d"(x));
    return x;
#else
    return __longlong_as_double(__double_as_longlong(1 / x) >> 32 << 32);
#endif
}
