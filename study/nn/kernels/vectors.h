/* Vectors as wide as the processor's, and matrix products with them. REAL is float or double. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <tgmath.h>

#ifndef BYTES
#if defined(__AVX512F__)
#define BYTES 64
#elif defined(__AVX__)
#define BYTES 32
#else
#define BYTES 16
#endif
#endif

typedef REAL real;
typedef int64_t count;
typedef real vector __attribute__((vector_size(BYTES), aligned(sizeof(real)), may_alias));
typedef __typeof__((vector){0} > (vector){0}) mask;

#define LANES ((count)(BYTES / sizeof(real)))
#define INLINE static inline __attribute__((always_inline))
#define AT(pointer) (*(vector *)(pointer))
#define ZERO ((vector){0})

/* A tensor of three dimensions, with its strides. */
typedef struct {
    real *data;
    count run, row, column;
} View;

typedef struct {
    real *values, *gradient;
} Parameter;

INLINE count least(count a, count b) { return a < b ? a : b; }
INLINE count most(count a, count b) { return a > b ? a : b; }
INLINE View of_run(View v, count run) { return (View){v.data + run * v.run, 0, v.row, v.column}; }
INLINE View matrix(real *data, count row) { return (View){data, 0, row, 1}; }
INLINE View transposed(View v) { return (View){v.data, 0, v.column, v.row}; }

/* A row's length in memory: whole vectors, and no stride that maps all rows to few cache sets. */
INLINE count padded(count columns) {
    count length = (columns + LANES - 1) / LANES * LANES;
    return length % 128 ? length : length + LANES;
}

INLINE vector pick(mask which, vector yes, vector no) {
    return (vector)((which & (mask)yes) | (~which & (mask)no));
}

/* Up to a vector's worth of `n` values. The other lanes are zero. */
INLINE vector load(const real *values, count n, count stride) {
    if (n >= LANES && stride == 1) return AT(values);
    real lanes[LANES] = {0};
    for (count i = 0; i < least(n, LANES); i++) lanes[i] = values[i * stride];
    return AT(lanes);
}

INLINE void store(real *values, count n, vector v) {
    if (n >= LANES) AT(values) = v;
    else memcpy(values, &v, n * sizeof(real));
}

INLINE void add_to(real *values, count n, vector v) { store(values, n, load(values, n, 1) + v); }

INLINE vector root(vector v) {
    for (count i = 0; i < LANES; i++) v[i] = sqrt(v[i]);
    return v;
}

static inline void copy(count rows, count columns, View from, View to) {
    if (from.column == 1 && to.column == 1 && columns > LANES) {
        for (count i = 0; i < rows; i++)
            memcpy(to.data + i * to.row, from.data + i * from.row, columns * sizeof(real));
        return;
    }
    for (count top = 0; top < rows; top += 128)
        for (count j = 0; j < columns; j++)
            for (count i = top; i < least(rows, top + 128); i++)
                to.data[i * to.row + j * to.column] = from.data[i * from.row + j * from.column];
}

/* `height` rows by `width` vectors of a product. Both are constants, so the sums are registers. */
INLINE void tile(int height, int width, count k, View a, const real *panel, const vector *start,
                 real *c, count row) {
    vector sums[6][2];
    for (int i = 0; i < height; i++)
        for (int j = 0; j < width; j++) sums[i][j] = start[j];
    for (count step = 0; step < k; step++, a.data += a.column, panel += 2 * LANES)
        for (int i = 0; i < height; i++)
            for (int j = 0; j < width; j++) sums[i][j] += a.data[i * a.row] * AT(panel + j * LANES);
    for (int i = 0; i < height; i++)
        for (int j = 0; j < width; j++) AT(c + i * row + j * LANES) = sums[i][j];
}

INLINE void strip(int width, count m, count k, View a, const real *panel, const vector *start,
                  real *c, count row) {
#define TILES(height, more) \
    for (; more; m -= height, a.data += height * a.row, c += height * row) \
        tile(height, width, k, a, panel, start, c, row)
    TILES(6, m >= 6 && m != 8);
    TILES(4, m >= 4);
    TILES(2, m >= 2);
    TILES(1, m >= 1);
}

/* c = a b + bias, for a (m, k) and b (k, n). c has padded rows, and `panel` room for 2 k vectors. */
static inline void multiply(count m, count n, count k, View a, View b, const real *bias, real *c,
                            real *panel) {
    for (count j = 0; j < n; j += 2 * LANES) {
        count left = least(n - j, 2 * LANES);
        View columns = {b.data + j * b.column, 0, b.row, b.column};
        if (b.column == 1 && left % LANES == 0) {
            for (count i = 0; i < k; i++) {
                AT(panel + 2 * LANES * i) = AT(columns.data + i * b.row);
                AT(panel + 2 * LANES * i + LANES) = AT(columns.data + i * b.row + left - LANES);
            }
        } else {
            if (left % LANES) memset(panel, 0, 2 * BYTES * k);
            copy(k, left, columns, matrix(panel, 2 * LANES));
        }
        vector start[2] = {0};
        if (bias) memcpy(start, bias + j, left * sizeof(real));
        if (left > LANES) strip(2, m, k, a, panel, start, c + j, padded(n));
        else strip(1, m, k, a, panel, start, c + j, padded(n));
    }
}
