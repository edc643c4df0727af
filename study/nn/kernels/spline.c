/* The splines of flows/splines.py, forward and backward. */
#include "elementary.h"

#define FLOOR ((real)1e-3)

/* The parameters are (runs, n, domains, bins), but for one derivative less. `cuts.values` is null
   for the rational-quadratic spline. `sizes` has each domain's number of rows. */
typedef struct {
    count n, domains, bins, rows;
    const count *sizes;
    Parameter widths, heights, derivatives, cuts;
    double bound;
} Spline;

/* A value with its derivatives by a bin's four variables: t, a, b and the cut. */
typedef struct {
    vector is, by[4];
} Dual;

#define DUAL(value, derivative) \
    Dual result = {value}; \
    UNROLLED for (int i = 0; i < 4; i++) result.by[i] = derivative; \
    return result

INLINE Dual plus(Dual a, Dual b) { DUAL(a.is + b.is, a.by[i] + b.by[i]); }
INLINE Dual minus(Dual a, Dual b) { DUAL(a.is - b.is, a.by[i] - b.by[i]); }
INLINE Dual rest(Dual a) { DUAL(1 - a.is, -a.by[i]); }
INLINE Dual times(Dual a, Dual b) { DUAL(a.is * b.is, a.by[i] * b.is + a.is * b.by[i]); }
INLINE Dual either(mask m, Dual a, Dual b) { DUAL(pick(m, a.is, b.is), pick(m, a.by[i], b.by[i])); }
INLINE Dual variable(vector value, int which, real slope) { DUAL(value, ZERO + slope * (i == which)); }
INLINE Dual over(Dual a, Dual b) {
    vector inverse = 1 / b.is;
    DUAL(a.is * inverse, (a.by[i] - result.is * b.by[i]) * inverse);
}
INLINE Dual square_root(Dual a) {
    vector value = root(a.is), slope = (real)0.5 / value;
    DUAL(value, a.by[i] * slope);
}

/* A bin scaled to the unit square, in which a and b are the derivatives at its ends. */
typedef struct {
    Dual value, slope;
} Point;

INLINE Point rational_quadratic(Dual t, Dual a, Dual b) {
    Dual both = times(t, rest(t)), squared = times(t, t);
    Dual denominator = rest(times(plus(rest(a), rest(b)), both));
    Dual slope = plus(plus(times(b, squared), plus(both, both)), times(a, times(rest(t), rest(t))));
    return (Point){over(plus(squared, times(a, both)), denominator),
                   over(slope, times(denominator, denominator))};
}

INLINE Point linear_rational(Dual t, Dual a, Dual b, Dual cut) {
    Dual end = square_root(over(a, b)), zero = {ZERO};
    Dual middle = plus(times(cut, a), times(rest(cut), times(end, b)));
    Dual rise = over(times(cut, end), plus(rest(cut), times(cut, end)));
    mask second = t.is >= cut.is;
    Dual width = either(second, rest(cut), cut), height = either(second, rest(rise), rise);
    Dual ratio = either(second, over(end, middle), middle);
    t = over(either(second, minus(t, cut), t), width);
    Dual denominator = rest(times(rest(ratio), t)), scaled = over(times(height, ratio), denominator);
    return (Point){plus(either(second, rise, zero), times(scaled, t)),
                   over(scaled, times(width, denominator))};
}

/* The knots of one run's splines (one spline per component and domain), or their gradients.
   `x`, `y` and `derivative` have bins + 1 knots a spline. The others are laid out like the
   parameters: the bins' shares, the sigmoid of the cuts, and the softplus and its slope. */
typedef struct {
    real *x, *y, *derivative, *width, *height, *cut, *softplus, *softness;
} Knots;

static count knots_size(const Spline *s) { return whole(s->n * s->domains * (s->bins + 1)); }

static Knots knots_at(const Spline *s, real *m) {
    count n = knots_size(s);
    return (Knots){m, m + n, m + 2 * n, m + 3 * n, m + 4 * n, m + 5 * n, m + 6 * n, m + 7 * n};
}

/* The softmax of each spline's `logits` as `shares`, and the knots that these give. */
static void place_axis(const Spline *s, const real *logits, real *shares, real *knots) {
    count bins = s->bins, size = s->n * s->domains * bins;
    for (count own = 0; own < size; own += bins) {
        real top = logits[own];
        for (count k = 1; k < bins; k++) top = logits[own + k] > top ? logits[own + k] : top;
        for (count k = 0; k < bins; k++) shares[own + k] = logits[own + k] - top;
    }
    for (count i = 0; i < size; i += LANES) AT(shares + i) = exponential(AT(shares + i));
    for (count own = 0; own < size; own += bins, knots += bins + 1) {
        real sum = 0, at = 0, bound = s->bound;
        for (count k = 0; k < bins; k++) sum += shares[own + k];
        real inverse = 1 / sum;
        for (count k = 0; k < bins; k++) {
            knots[k] = (2 * at - 1) * bound;
            at += FLOOR + (1 - FLOOR * bins) * (shares[own + k] *= inverse);
        }
        knots[bins] = bound;
    }
}

static void place(const Spline *s, count run, Knots knots) {
    count bins = s->bins, splines = s->n * s->domains, inner = splines * (bins - 1);
    place_axis(s, values_of(s->widths, run), knots.width, knots.x);
    place_axis(s, values_of(s->heights, run), knots.height, knots.y);
    for (count i = 0; s->cuts.values && i < splines * bins; i += LANES) {
        vector raw = load(values_of(s->cuts, run) + i, splines * bins - i, 1);
        AT(knots.cut + i) = 1 / (1 + exponential(-raw));
    }
    for (count i = 0; i < inner; i += LANES) {
        vector raw = load(values_of(s->derivatives, run) + i, inner - i, 1);
        vector grown = exponential(raw);
        AT(knots.softplus + i) = pick(raw > 20, raw, logarithm(1 + grown));
        AT(knots.softness + i) = pick(raw > 20, ZERO + 1, grown / (1 + grown));
    }
    for (count which = 0; which < splines; which++) {
        real *own = knots.derivative + which * (bins + 1);
        own[0] = own[bins] = 1;
        for (count k = 1; k < bins; k++) own[k] = FLOOR + knots.softplus[which * (bins - 1) + k - 1];
    }
}

static void place_axis_backward(const Spline *s, const real *shares, const real *grad_knots,
                                real *grad_logits) {
    count bins = s->bins, size = s->n * s->domains * bins;
    real scale = 2 * s->bound * (1 - FLOOR * bins);
    for (count own = 0; own < size; own += bins, grad_knots += bins + 1) {
        real *by = grad_logits + own, later = 0, mean = 0;
        by[bins - 1] = 0;
        for (count k = bins - 2; k >= 0; k--) {
            by[k] = later += scale * grad_knots[k + 1];
            mean += later * shares[own + k];
        }
        for (count k = 0; k < bins; k++) by[k] = shares[own + k] * (by[k] - mean);
    }
}

/* Where a vector of z lies. `knot` is the left one of each lane's bin, and `bin` its position
   among the parameters. Lanes outside the bounds are given a harmless place. */
typedef struct {
    count knot[LANES], bin[LANES];
    mask inside;
    vector bottom, width, height, t, a, b, cut;
} Found;

/* `domain` has each row's domain, and `j` is the component. */
INLINE void find(const Spline *s, Knots knots, const count *domain, count j, vector z, Found *f) {
    real x[2][LANES], y[2][LANES], derivative[2][LANES], cut[LANES];
    count bins = s->bins;
    f->inside = (z >= (real)-s->bound) & (z <= (real)s->bound);
    z = pick(f->inside, z, ZERO);
    mask passed = {0};
    for (count u = domain[0], first = 0; first < LANES; u = domain[first]) {
        count end = first;
        while (end < LANES && domain[end] == u) end++;
        mask own = (lane_numbers() >= (int)first) & (lane_numbers() < (int)end);
        const real *edges = knots.x + (j * s->domains + u) * (bins + 1);
        for (count k = 1; k < bins; k++) passed -= own & (z >= edges[k]);
        first = end;
    }
    for (count i = 0; i < LANES; i++) {
        count which = j * s->domains + domain[i], bin = f->bin[i] = which * bins + passed[i];
        count knot = f->knot[i] = bin + which;
        for (int side = 0; side < 2; side++) {
            x[side][i] = knots.x[knot + side], y[side][i] = knots.y[knot + side];
            derivative[side][i] = knots.derivative[knot + side];
        }
        cut[i] = knots.cut[bin];
    }
    f->bottom = AT(y[0]), f->width = AT(x[1]) - AT(x[0]), f->height = AT(y[1]) - AT(y[0]);
    f->t = (z - AT(x[0])) / f->width, f->cut = (real)0.025 + (real)0.95 * AT(cut);
    f->a = AT(derivative[0]) * (f->width / f->height);
    f->b = AT(derivative[1]) * (f->width / f->height);
}

INLINE Point point_of(const Spline *s, const Found *f) {
    Dual t = variable(f->t, 0, 1), a = variable(f->a, 1, 1), b = variable(f->b, 2, 1);
    if (!s->cuts.values) return rational_quadratic(t, a, b);
    return linear_rational(t, a, b, variable(f->cut, 3, 0.95));
}

/* Zeroed room for two `Knots`, and after it each row's domain. The padding has the last domain. */
static real *prepare(const Spline *s, count **domain) {
    count size = 16 * knots_size(s), rows = whole(s->rows) + 1, i = 0;
    real *memory = allocate(size + rows * sizeof(count) / sizeof(real));
    if (!memory) return NULL;
    memset(memory, 0, size * sizeof(real));
    *domain = (count *)(memory + size);
    for (count u = 0; u < s->domains; u++)
        for (count end = i + s->sizes[u]; i < end; i++) (*domain)[i] = u;
    while (i < rows) (*domain)[i++] = s->domains - 1;
    return memory;
}

#define ITEM(view) ((view).data + run * (view).run + i * (view).row + j * (view).column)
#define LOAD(view) load(ITEM(view), s->rows - i, (view).row)

/* z and z̃ are (runs, rows, n), and `log_det` (runs, rows, 1). Outputs have their rows last. */
typedef struct {
    View z, z_tilde, log_det;
} Forward;

int spline_forward(int first, int last, const Spline *s, const Forward *call) {
    count *domain;
    real *memory = prepare(s, &domain);
    if (!memory) return 1;
    Knots knots = knots_at(s, memory);
    for (count run = first; run < last; run++) {
        place(s, run, knots);
        for (count i = 0; i < s->rows; i += LANES) {
            vector log_det = ZERO;
            for (count j = 0; j < s->n; j++) {
                vector z = LOAD(call->z);
                Found f;
                find(s, knots, domain + i, j, z, &f);
                Point point = point_of(s, &f);
                vector z_tilde = pick(f.inside, f.bottom + f.height * point.value.is, z);
                store(ITEM(call->z_tilde), s->rows - i, z_tilde);
                log_det += pick(f.inside, logarithm(point.slope.is * f.height / f.width), ZERO);
            }
            store(call->log_det.data + run * call->log_det.run + i, s->rows - i, log_det);
        }
    }
    free(memory);
    return 0;
}

/* `grad_log_det` is repeated for each component, and `grad_z` has its rows last. */
typedef struct {
    View z, grad_z_tilde, grad_log_det, grad_z;
    real *grad_widths, *grad_heights, *grad_derivatives, *grad_cuts;
} Backward;

static void place_backward(const Spline *s, count run, Knots knots, Knots by, const Backward *call) {
    count bins = s->bins, splines = s->n * s->domains, size = splines * bins;
    place_axis_backward(s, knots.width, by.x, call->grad_widths + run * size);
    place_axis_backward(s, knots.height, by.y, call->grad_heights + run * size);
    real *grad_derivatives = call->grad_derivatives + run * (size - splines);
    for (count which = 0, i = 0; which < splines; which++)
        for (count k = 1; k < bins; k++, i++)
            grad_derivatives[i] = knots.softness[i] * by.derivative[which * (bins + 1) + k];
    for (count i = 0; s->cuts.values && i < size; i++)
        call->grad_cuts[run * size + i] = knots.cut[i] * (1 - knots.cut[i]) * by.cut[i];
}

int spline_backward(int first, int last, const Spline *s, const Backward *call) {
    count *domain;
    real *memory = prepare(s, &domain);
    if (!memory) return 1;
    Knots knots = knots_at(s, memory), by = knots_at(s, memory + 8 * knots_size(s));
    for (count run = first; run < last; run++) {
        place(s, run, knots);
        memset(by.x, 0, 6 * knots_size(s) * sizeof(real));
        for (count i = 0; i < s->rows; i += LANES)
            for (count j = 0; j < s->n; j++) {
                Found f;
                find(s, knots, domain + i, j, LOAD(call->z), &f);
                Point point = point_of(s, &f);
                vector given = LOAD(call->grad_z_tilde), outer = pick(f.inside, given, ZERO);
                vector logged = pick(f.inside, LOAD(call->grad_log_det), ZERO), inner[4];
                UNROLLED for (int k = 0; k < 4; k++)
                    inner[k] = outer * f.height * point.value.by[k] +
                               logged / point.slope.is * point.slope.by[k];
                /* The gradient with respect to log(height / width), the divisor of a and b. */
                vector steepness = logged - inner[1] * f.a - inner[2] * f.b;
                vector width = -(steepness + inner[0] * f.t) / f.width, grad_z = inner[0] / f.width;
                vector height = steepness / f.height + outer * point.value.is;
                vector left = -(width + grad_z), bottom = outer - height, ratio = f.width / f.height;
                vector grad_a = inner[1] * ratio, grad_b = inner[2] * ratio;
                store(ITEM(call->grad_z), s->rows - i, pick(f.inside, grad_z, given));
                for (count lane = 0; lane < least(LANES, s->rows - i); lane++) {
                    count k = f.knot[lane];
                    by.x[k] += left[lane], by.x[k + 1] += width[lane];
                    by.y[k] += bottom[lane], by.y[k + 1] += height[lane];
                    by.derivative[k] += grad_a[lane], by.derivative[k + 1] += grad_b[lane];
                    by.cut[f.bin[lane]] += inner[3][lane];
                }
            }
        place_backward(s, run, knots, by, call);
    }
    free(memory);
    return 0;
}
