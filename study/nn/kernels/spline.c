/* The splines of flows/splines.py, forward and backward. */
#include "vectors.h"

#define FLOOR ((real)1e-3)

/* The parameters are (runs, n, domains, bins), but for one derivative less. `cuts.values` is null
   for the rational-quadratic spline. */
typedef struct {
    count n, domains, bins, stride;
    double bound;
    Parameter widths, heights, derivatives, cuts;
} Spline;

/* A value with its derivatives by a bin's four variables: t, a, b and the cut. */
typedef real four __attribute__((vector_size(4 * sizeof(real))));
typedef struct {
    real is;
    four by;
} Dual;

INLINE Dual plus(Dual a, Dual b) { return (Dual){a.is + b.is, a.by + b.by}; }
INLINE Dual minus(Dual a, Dual b) { return (Dual){a.is - b.is, a.by - b.by}; }
INLINE Dual rest(Dual a) { return (Dual){1 - a.is, -a.by}; }
INLINE Dual times(Dual a, Dual b) { return (Dual){a.is * b.is, a.by * b.is + a.is * b.by}; }
INLINE Dual over(Dual a, Dual b) {
    real inverse = 1 / b.is;
    return (Dual){a.is * inverse, (a.by - a.is * inverse * b.by) * inverse};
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
    Dual end = over(a, b);
    end.is = sqrt(end.is), end.by /= 2 * end.is;
    Dual middle = plus(times(cut, a), times(rest(cut), times(end, b)));
    Dual rise = over(times(cut, end), plus(rest(cut), times(cut, end)));
    Dual width = cut, height = rise, ratio = middle, bottom = {0};
    if (t.is >= cut.is) {
        t = minus(t, cut), bottom = rise;
        width = rest(cut), height = rest(rise), ratio = over(end, middle);
    }
    t = over(t, width);
    Dual denominator = rest(times(rest(ratio), t)), scaled = over(times(height, ratio), denominator);
    return (Point){plus(bottom, times(scaled, t)), over(scaled, times(width, denominator))};
}

/* One knot, with the shares and the cut of the bin after it, or the gradient by those. */
typedef struct {
    real x, y, derivative, cut, width, height, softness;
} Knot;

INLINE real sigmoid(real x) { return 1 / (1 + exp(-x)); }

/* `which` counts the run's splines, one for each component and domain. */
static void place(const Spline *s, count run, count which, Knot *knots) {
    count bins = s->bins, own = run * s->stride + which * bins;
    const real *widths = s->widths.values + own, *heights = s->heights.values + own;
    real widest = widths[0], highest = heights[0], across = 0, up = 0, x = 0, y = 0;
    for (count k = 1; k < bins; k++) {
        if (widths[k] > widest) widest = widths[k];
        if (heights[k] > highest) highest = heights[k];
    }
    for (count k = 0; k < bins; k++) {
        across += knots[k].width = exp(widths[k] - widest);
        up += knots[k].height = exp(heights[k] - highest);
    }
    for (count k = 0; k < bins; k++) {
        Knot *knot = knots + k;
        knot->x = (2 * x - 1) * s->bound, knot->y = (2 * y - 1) * s->bound;
        x += FLOOR + (1 - FLOOR * bins) * (knot->width /= across);
        y += FLOOR + (1 - FLOOR * bins) * (knot->height /= up);
        knot->cut = s->cuts.values ? sigmoid(s->cuts.values[own + k]) : 0;
        if (!k) continue;
        real raw = s->derivatives.values[own - which + k - 1], grown = exp(raw);
        knot->derivative = FLOOR + (raw > 20 ? raw : log(1 + grown));
        knot->softness = raw > 20 ? 1 : grown / (1 + grown);
    }
    knots[bins].x = knots[bins].y = s->bound;
    knots[0].derivative = knots[bins].derivative = 1;
}

static void place_backward(const Spline *s, count run, count which, const Knot *knots, Knot *by) {
    count bins = s->bins, own = run * s->stride + which * bins;
    real scale = 2 * s->bound * (1 - FLOOR * bins), across = 0, up = 0;
    for (count k = bins - 2; k >= 0; k--) {
        by[k].width = by[k + 1].width + scale * by[k + 1].x;
        by[k].height = by[k + 1].height + scale * by[k + 1].y;
        across += by[k].width * knots[k].width, up += by[k].height * knots[k].height;
    }
    for (count k = 0; k < bins; k++) {
        const Knot *knot = knots + k;
        s->widths.gradient[own + k] += knot->width * (by[k].width - across);
        s->heights.gradient[own + k] += knot->height * (by[k].height - up);
        if (k) s->derivatives.gradient[own - which + k - 1] += knot->softness * by[k].derivative;
        if (s->cuts.values) s->cuts.gradient[own + k] += knot->cut * (1 - knot->cut) * by[k].cut;
    }
}

/* Where z lies: its bin, that bin's size, and the point in it. */
typedef struct {
    count bin;
    real width, height, t, a, b;
    Point point;
} Found;

INLINE Found find(const Spline *s, const Knot *knots, real z) {
    Found f = {0};
    for (count k = 1; k < s->bins; k++) f.bin += z >= knots[k].x;
    const Knot *left = knots + f.bin, *right = left + 1;
    f.width = right->x - left->x, f.height = right->y - left->y, f.t = (z - left->x) / f.width;
    f.a = left->derivative * (f.width / f.height), f.b = right->derivative * (f.width / f.height);
    Dual t = {f.t, {1, 0, 0, 0}}, a = {f.a, {0, 1, 0, 0}}, b = {f.b, {0, 0, 1, 0}};
    Dual cut = {(real)0.025 + (real)0.95 * left->cut, {0, 0, 0, 0.95}};
    f.point = s->cuts.values ? linear_rational(t, a, b, cut) : rational_quadratic(t, a, b);
    return f;
}

#define ITEM(view) (view)->data[run * (view)->run + i * (view)->row + j * (view)->column]

/* `log_slope`, like the others, is (runs, rows, n). `sizes` has each domain's number of rows. */
void spline_forward(count first, count last, const Spline *s, const count *sizes, const View *z,
                    const View *z_tilde, const View *log_slope) {
    Knot knots[s->bins + 1];
    for (count run = first; run < last; run++)
        for (count j = 0; j < s->n; j++)
            for (count domain = 0, i = 0; domain < s->domains; domain++) {
                if (sizes[domain]) place(s, run, j * s->domains + domain, knots);
                for (count end = i + sizes[domain]; i < end; i++) {
                    ITEM(z_tilde) = ITEM(z), ITEM(log_slope) = 0;
                    if (!(fabs(ITEM(z)) <= s->bound)) continue;
                    Found f = find(s, knots, ITEM(z));
                    ITEM(z_tilde) = knots[f.bin].y + f.height * f.point.value.is;
                    ITEM(log_slope) = log(f.point.slope.is * f.height / f.width);
                }
            }
}

/* Adds to the parameters' gradients, and writes z's. */
void spline_backward(count first, count last, const Spline *s, const count *sizes, const View *z,
                     const View *by_z_tilde, const View *by_log_slope, const View *by_z) {
    Knot knots[s->bins + 1], by[s->bins + 1];
    for (count run = first; run < last; run++)
        for (count j = 0; j < s->n; j++)
            for (count domain = 0, i = 0; domain < s->domains; domain++) {
                if (!sizes[domain]) continue;
                place(s, run, j * s->domains + domain, knots);
                memset(by, 0, sizeof by);
                for (count end = i + sizes[domain]; i < end; i++) {
                    real outer = ITEM(by_z) = ITEM(by_z_tilde), logged = ITEM(by_log_slope);
                    if (!(fabs(ITEM(z)) <= s->bound)) continue;
                    Found f = find(s, knots, ITEM(z));
                    four inner = outer * f.height * f.point.value.by +
                                 logged / f.point.slope.is * f.point.slope.by;
                    /* By the log of height / width, which a and b are divided by. */
                    real steepness = logged - inner[1] * f.a - inner[2] * f.b;
                    real width = -(steepness + inner[0] * f.t) / f.width;
                    real height = steepness / f.height + outer * f.point.value.is;
                    Knot *left = by + f.bin, *right = left + 1;
                    ITEM(by_z) = inner[0] / f.width;
                    left->x -= width + ITEM(by_z), right->x += width;
                    left->y += outer - height, right->y += height;
                    left->derivative += inner[1] * f.width / f.height;
                    right->derivative += inner[2] * f.width / f.height;
                    left->cut += inner[3];
                }
                place_backward(s, run, j * s->domains + domain, knots, by);
            }
}
