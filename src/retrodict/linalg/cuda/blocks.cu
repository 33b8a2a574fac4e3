// Sparse matrices of 3 by 3 blocks, and conjugate gradients with block Jacobi on them.

#define MATRIX const int* starts, const int* neighbours, const double* blocks

// Entry i of A (x + beta y).
__device__ inline double row_times(MATRIX, Long i, const double* x, double beta, const double* y) {
    double sum = 0;
    for (Long place = starts[i / 3]; place < starts[i / 3 + 1]; place++) {
        const Long j = 3 * (Long)neighbours[place];
        for (int k = 0; k < 3; k++)
            sum += blocks[9 * place + 3 * (i % 3) + k] * (x[j + k] + (y ? beta * y[j + k] : 0.0));
    }
    return sum;
}

KERNEL multiply(Long size, MATRIX, const double* x, double* product) {
    if (item() < size) product[item()] = row_times(starts, neighbours, blocks, item(), x, 0, nullptr);
}

// The inverse of each symmetric diagonal block, or NaN if that is not definite.
KERNEL invert(Long rows, const Long* diagonal, const double* blocks, double* inverses) {
    if (item() >= rows) return;
    const double* a = blocks + 9 * diagonal[item()];
    double cofactors[9];
    for (int i = 0; i < 3; i++)
        for (int j = 0; j < 3; j++) {
            const int p = (i + 1) % 3, q = (i + 2) % 3, r = (j + 1) % 3, s = (j + 2) % 3;
            cofactors[3 * i + j] = a[3 * p + r] * a[3 * q + s] - a[3 * p + s] * a[3 * q + r];
        }
    const double determinant = a[0] * cofactors[0] + a[1] * cofactors[1] + a[2] * cofactors[2];
    const bool definite = a[0] > 0 && cofactors[8] > 0 && determinant > 0;
    for (int k = 0; k < 9; k++)
        inverses[9 * item() + k] = definite ? cofactors[k] / determinant : infinity() - infinity();
}

// Row i of z = M⁻¹r, and its part of r·z.
__device__ inline double precondition_row(Long i, const double* inverses, const double* r, double* z) {
    double product = 0;
    for (Long k = 3 * i; k < 3 * i + 3; k++) {
        const double* row = inverses + 3 * k;
        z[k] = row[0] * r[3 * i] + row[1] * r[3 * i + 1] + row[2] * r[3 * i + 2];
        product += r[k] * z[k];
    }
    return product;
}

KERNEL precondition(Long rows, const double* inverses, const double* r, double* z, double* total) {
    add_up(total, item() < rows ? precondition_row(item(), inverses, r, z) : 0.0);
}

// Iteration k has r·z in sums[2k] and p·Ap in sums[2k + 1]; both start as zero. An iteration that
// must not run leaves them so, and then none after it runs. The host need only look now and then.

KERNEL search_direction(Long size, Long k, double goal, double* sums, MATRIX, const double* z,
                        const double* last, double* p, double* product) {
    if (!(sums[2 * k] > goal * sums[0])) return;
    const double beta = k ? sums[2 * k] / sums[2 * k - 2] : 0.0;
    const Long i = item();
    if (i < size) {
        p[i] = z[i] + beta * last[i];
        product[i] = row_times(starts, neighbours, blocks, i, z, beta, last);
    }
    add_up(sums + 2 * k + 1, i < size ? p[i] * product[i] : 0.0);
}

KERNEL advance(Long rows, Long k, double flat, double* sums, const double* inverses,
               const double* p, const double* product, double* x, double* r, double* z) {
    if (!(sums[2 * k + 1] > flat * sums[2 * k])) return;
    const double alpha = sums[2 * k] / sums[2 * k + 1];
    const Long i = item();
    for (Long j = 3 * i; i < rows && j < 3 * i + 3; j++) {
        x[j] += alpha * p[j];
        r[j] -= alpha * product[j];
    }
    add_up(sums + 2 * k + 2, i < rows ? precondition_row(i, inverses, r, z) : 0.0);
}

// The largest magnitude in each segment. As integers, the bits of magnitudes are in the same order.
KERNEL largest(Long size, const double* values, const int* segment, Long* bits) {
    if (item() >= size) return;
    const Long own = __double_as_longlong(values[item()]) & 0x7fffffffffffffffLL;
    if (own > bits[segment[item()]]) atomicMax(bits + segment[item()], own);
}
