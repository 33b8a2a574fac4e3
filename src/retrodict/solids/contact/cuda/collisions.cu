// The BVH and CCD of native/bvh.py and native/ccd.py, with a leaf or a pair in each thread.
// `closest_0` and `closest_1` are generated from native/distances.py, and bvh.py gives the constants.

struct Pair {
    double x[12];
};

struct Closest {
    double gap[3], dimension, order[4];
    __device__ double distance() const {
        return sqrt(gap[0] * gap[0] + gap[1] * gap[1] + gap[2] * gap[2]);
    }
};

__device__ inline Pair points(const double* x, const int* vertices) {
    Pair pair;
    for (int k = 0; k < 12; k++) pair.x[k] = x[3 * (Long)vertices[k / 3] + k % 3];
    return pair;
}

__device__ inline Pair moved(Pair x, double t, const Pair& p) {
    for (int k = 0; k < 12; k++) x.x[k] += t * p.x[k];
    return x;
}

__device__ __noinline__ Closest closest(Pair pair, int edges) {
    Closest found;
    if (edges) closest_1(pair.x, found.gap, &found.dimension, found.order);
    else closest_0(pair.x, found.gap, &found.dimension, found.order);
    return found;
}

// |gap| times a distance that a pair keeps on a straight path, by a plane between the two.
__device__ inline double clearance(const Pair& start, const Pair& end, int edges, const double* gap) {
    double low = infinity(), high = -infinity();
    for (int side = 0; side < 2; side++)
        for (int i = 0; i <= edges; i++)
            for (int j = edges + 1; j < 4; j++) {
                const double* x = side ? end.x : start.x;
                double beyond = 0;
                for (int k = 0; k < 3; k++) beyond += (x[3 * i + k] - x[3 * j + k]) * gap[k];
                low = fmin(low, beyond);
                high = fmax(high, beyond);
            }
    return fmax(low, -high);
}

// The broad phase.

KERNEL fit_leaves(Long leaves, const int* triangles, const double* x, const double* step,
                  double reach, double* boxes) {
    if (item() >= leaves) return;
    const int* corners = triangles + 3 * item();
    for (int axis = 0; axis < 3; axis++) {
        double low = infinity(), high = -infinity();
        for (int corner = 0; corners[0] >= 0 && corner < 3; corner++) {
            const Long k = 3 * (Long)corners[corner] + axis;
            low = fmin(low, fmin(x[k], x[k] + step[k]));
            high = fmax(high, fmax(x[k], x[k] + step[k]));
        }
        boxes[6 * (leaves + item()) + axis] = low - reach / 2;
        boxes[6 * (leaves + item()) + 3 + axis] = high + reach / 2;
    }
}

// A level of `count` nodes starts at node `count`.
KERNEL fit_level(Long count, double* boxes) {
    if (item() >= count) return;
    double* box = boxes + 6 * (count + item());
    const double* children = boxes + 12 * (count + item());
    for (int axis = 0; axis < 3; axis++) {
        box[axis] = fmin(children[axis], children[6 + axis]);
        box[3 + axis] = fmax(children[3 + axis], children[9 + axis]);
    }
}

struct Gathering {
    const double *x, *step;
    double reach;
    int* results;
    unsigned long long* count;
    Long capacity;

    __device__ void consider(int i, int j, int k, int m, int edges) const {
        if (i == k || i == m || (edges ? j == k || j == m : i == j)) return;
        const int pair[PAIR] = {i, j, k, m, edges};
        const Pair start = points(x, pair);
        const Closest found = closest(start, edges);
        const Pair end = moved(start, 1, points(step, pair));
        if (clearance(start, end, edges, found.gap) > reach * found.distance()) return;
        const Long row = atomicAdd(count, 1ULL);
        for (int n = 0; row < capacity && n < PAIR; n++) results[PAIR * row + n] = pair[n];
    }
};

__device__ inline double girth(const double* box) {
    return (box[3] - box[0]) + (box[4] - box[1]) + (box[5] - box[2]);
}

// Two leaves are examined by the one with the smaller box. So a large triangle, as of an obstacle,
// passes over every node that is smaller than itself, and its work is spread among their threads.
// counts[0] gets the number of pairs, and counts[1] is set if a leaf runs out of visits.
KERNEL gather(Long leaves, const int* triangles, const int* owned, const int* groups,
              const double* boxes, const double* x, const double* step, double reach, Long visits,
              int* results, Long capacity, unsigned long long* counts) {
    const Long leaf = item();
    if (leaf >= leaves || triangles[3 * leaf] < 0) return;
    const Gathering found = {x, step, reach, results, counts, capacity};
    const double *a = boxes + 6 * (leaves + leaf), least = girth(a);
    const int *own = triangles + 3 * leaf, group = groups[leaves + leaf];
    int stack[32] = {1}, top = 1;
    while (top) {
        if (visits-- == 0) {
            counts[1] = 1;
            return;
        }
        const Long node = stack[--top];
        const double* b = boxes + 6 * node;
        const bool wins_ties = node < leaves || node > leaves + leaf;
        bool meet = girth(b) > least || (girth(b) == least && wins_ties);
        meet &= group == APART || group != groups[node];
        for (int axis = 0; axis < 3; axis++) meet &= a[axis] <= b[3 + axis] && b[axis] <= a[3 + axis];
        if (meet && node < leaves) {
            stack[top++] = 2 * node;
            stack[top++] = 2 * node + 1;
        } else if (meet) {
            const Long second = node - leaves;
            const int* other = triangles + 3 * second;
            for (int i = 0; i < 3; i++) {
                if (owned[leaf] >> i & 1) found.consider(own[i], other[0], other[1], other[2], 0);
                if (owned[second] >> i & 1) found.consider(other[i], own[0], own[1], own[2], 0);
                for (int j = 0; owned[leaf] >> (3 + i) & 1 && j < 3; j++)
                    if (owned[second] >> (3 + j) & 1)
                        found.consider(own[i], own[(i + 1) % 3], other[j], other[(j + 1) % 3], 1);
            }
        }
    }
}

// The loops over candidates.

// A pair that is out of reach gets the kind −1.
KERNEL classify(Long count, const int* candidates, const double* x, double reach, int* results) {
    if (item() >= count) return;
    const int* pair = candidates + PAIR * item();
    const Closest found = closest(points(x, pair), pair[4]);
    int* row = results + PAIR * item();
    for (int k = 0; k < 4; k++) row[k] = pair[(int)found.order[k] & 3];
    row[4] = found.distance() < reach ? 3 * pair[4] + (int)found.dimension : -1;
}

// As `safe_fraction`. As integers, the bits of positive numbers are in the same order, and
// `bits` start as those of `limit`.
KERNEL bound(Long count, const int* candidates, const double* x, const double* step, double reach,
             double limit, Long* bits) {
    if (item() >= count) return;
    const int *pair = candidates + PAIR * item(), edges = pair[4];
    const Pair start = points(x, pair);
    Pair p = points(step, pair);
    double lengths[4] = {}, fastest[2] = {};
    for (int axis = 0; axis < 3; axis++) {
        const double mean = (p.x[axis] + p.x[3 + axis] + p.x[6 + axis] + p.x[9 + axis]) / 4;
        for (int i = 0; i < 4; i++) {
            p.x[3 * i + axis] -= mean;
            lengths[i] += p.x[3 * i + axis] * p.x[3 * i + axis];
        }
    }
    for (int i = 0; i < 4; i++) fastest[i > edges] = fmax(fastest[i > edges], lengths[i]);
    const double speed = sqrt(fastest[0]) + sqrt(fastest[1]);
    const Pair end = moved(start, limit, p);
    Closest found = closest(start, edges);
    const double least = KEPT * fmin(found.distance(), 0.9 * reach);
    double t = 0;
    for (int advance = 0; advance < MAX_ADVANCES; advance++) {
        const double kept = clearance(moved(start, t, p), end, edges, found.gap);
        if (speed == 0 || kept > least * found.distance()) return;
        const double later = t + (1 - KEPT) * found.distance() / speed;
        found = closest(moved(start, later, p), edges);
        if (t > 0 && !(found.distance() >= least)) break;
        // Beyond the least fraction so far, this pair cannot change the result.
        if (later >= __longlong_as_double(*(volatile Long*)bits)) return;
        t = later;
    }
    atomicMin(bits, __double_as_longlong(t));
}
