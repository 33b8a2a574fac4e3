// The calls that are more than one generated kernel: those that a method makes of the model, and
// those that go over each state or each guard.

INLINE void callee_RATE(SolverState& z, double t, const double* y, double* rate) {
    kernel_RATE(z, z.events.motion, &t, y, z.model.p, rate);
}

INLINE void callee_DRIFT(SolverState& z, double t, const double* y, double* drift) {
    kernel_DRIFT(z, z.events.motion, &t, y, z.model.p, drift);
}

// Where a pivot on the diagonal would lose digits the factors are NaN, so the step is shortened.
// Where the Jacobian itself is NaN, the step collapses long before the count runs out.
INLINE void callee_FACTORISE(SolverState& z, double t, double shift, double* y, double*) {
    double sum = 0, *mode = z.control.mode, *factors = z.linear.matrix;
    kernel_FACTORISE(
        z, z.events.motion, &t, &shift, plain(z, y), z.model.p, mode, &z.control.radius, mode, factors
    );
    UNROLL for (int i = 0; i < FACTOR_COUNT; i++) sum += factors[i];
    if (sum != sum && ++thread_of(z).unpivoted > 2000) z.progress.status = NEEDS_PIVOTS;
}

INLINE void callee_SOLVE(SolverState& z, double t, double* y, double* r, double*, double* u) {
    kernel_SOLVE(z, z.events.motion, &t, y, r, z.linear.matrix, z.model.p, u);
}

INLINE void call_flow(SolverState& z, double* time, double* y, double* rate, double sign) {
    for (int i = 0; i < LENGTH; i += LANES) kernel_FLOW(z, 0, time, y + i, rate + i, &sign, y + i);
}

#if GUARD_COUNT
INLINE void bound_guards(SolverState& z) {
    constexpr int n = GUARD_COUNT;
    for (int g = 0; g < n; g++) {
        const double* x = z.location.samples + g;
        kernel_HULL(
            z, 0, x, x + n, x + 2 * n, x + 3 * n, x + 4 * n, x + 5 * n, x + 6 * n, x + 7 * n,
            x + 8 * n, z.location.lows + g, z.location.highs + g
        );
    }
}
INLINE void kernel_LOCATE(SolverState& z, Long) { locate(z); }
INLINE void kernel_CROSS(SolverState& z, Long) { cross_guards(z); }
#else
#define kernel_LOCATE(...)
#define kernel_CROSS(...)
#endif
