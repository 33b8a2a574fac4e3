// What translated loops take for granted: Python's built-ins, and those of native/tools.py.

template <class T> INLINE T* at(T* pointer, Long offset) { return pointer + offset; }
template <class T> INLINE void copy(T* target, const T* source, int size) {
    UNROLL for (int i = 0; i < size; i++) target[i] = source[i];
}
template <class T, class V> INLINE void fill(T* target, V value, int size) {
    UNROLL for (int i = 0; i < size; i++) target[i] = value;
}

// As Python's min and max, which keep their first operand where a comparison with NaN fails.
template <class A> INLINE A least(A a) { return a; }
template <class A> INLINE A greatest(A a) { return a; }
template <class A, class B, class... R> INLINE auto least(A a, B b, R... rest) {
    return least(b < a ? b : a, rest...);
}
template <class A, class B, class... R> INLINE auto greatest(A a, B b, R... rest) {
    return greatest(b > a ? b : a, rest...);
}
INLINE double absolute(double x) { return fabs(x); }
INLINE double power(double x, double y) { return y == 2 ? x * x : exp(y * log(x)); }
