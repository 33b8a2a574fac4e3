// One-sided Jacobi rotations, as in native/projection.py, on one symmetric matrix of order N that is
// stored in blocks of W by W. It becomes |H|, or (H + |H|)/2 if it is clamped.

template <int N, int W>
__device__ inline int entry_of(int i, int j) {
    return ((i / W * (N / W) + j / W) * W + i % W) * W + j % W;
}

template <int N, int W>
__device__ void project(double* matrix, bool clamped) {
    double scale = 0, g[N][N];
    for (int k = 0; k < N * N; k++) scale = fmax(scale, fabs(matrix[k]));
    if (!(scale > 0 && scale < infinity())) return;
    for (int c = 0; c < N; c++)
        for (int i = 0; i < N; i++) g[c][i] = matrix[entry_of<N, W>(i, c)] / scale;

    bool turned = true;
    for (int sweep = 0; turned && sweep < 40; sweep++) {
        turned = false;
        for (int p = 0; p < N; p++)
            for (int q = p + 1; q < N; q++) {
                double aa = 0, bb = 0, ab = 0;
                for (int i = 0; i < N; i++) {
                    aa += g[p][i] * g[p][i];
                    bb += g[q][i] * g[q][i];
                    ab += g[p][i] * g[q][i];
                }
                if (!(ab * ab > 1e-28 * aa * bb && fmin(aa, bb) > 1e-30)) continue;
                const double half = (bb - aa) / 2;
                const double tangent = (half < 0 ? -ab : ab) / (fabs(half) + hypot(half, ab));
                const double cosine = 1 / sqrt(1 + tangent * tangent);
                for (int i = 0; i < N; i++) {
                    const double a = g[p][i], b = g[q][i];
                    g[p][i] = cosine * (a - tangent * b);
                    g[q][i] = cosine * (b + tangent * a);
                }
                turned = true;
            }
    }

    for (int c = 0; c < N; c++) {
        double square = 0;
        for (int i = 0; i < N; i++) square += g[c][i] * g[c][i];
        for (int i = 0; i < N; i++) g[c][i] *= square > 0 ? 1 / sqrt(sqrt(square)) : 0;
    }
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++) {
            double sum = 0, &entry = matrix[entry_of<N, W>(i, j)];
            for (int c = 0; c < N; c++) sum += g[c][i] * g[c][j];
            entry = clamped ? (entry + scale * sum) / 2 : scale * sum;
        }
}
