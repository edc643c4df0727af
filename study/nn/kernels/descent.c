/* The optimiser's step, in one pass over each run's values. */
#include "vectors.h"

/* One parameter. It starts at `offset` in a run's values, which have room for whole vectors.
   `gradient` is (runs, size). `slow` parameters have their learning rate multiplied by `factor`. */
typedef struct {
    count offset, size, slow;
    const real *gradient;
} Part;

/* `values` and the moments are (runs, size), and `lr` and `decay` (runs,). Without `second` it is
   Nesterov SGD, and else AdamW or, if `coupled`, Adam. `*counter` steps are done, and this is
   update `turn` of the `turns` in each. `schedule` is a position in SCHEDULES of optimizer.py. */
typedef struct {
    count size;
    real *values, *first, *second;
    const real *lr, *decay;
    const count *counter;
    count parts, turn, turns, schedule, halve_every, coupled;
    double steps, factor, clip, momentum, second_momentum, epsilon;
} Descent;

static double scheduled(const Descent *d, count step) {
    switch (d->schedule) {
        case 1: return 0.5 * (1 + cos(step * (3.14159265358979323846 / d->steps)));
        case 2: return pow(1 + 0.0003 * step, -0.75);
        case 3: return pow(0.5, step / d->halve_every);
        default: return 1;
    }
}

static real clipping(const Descent *d, const Part *parts, count run) {
    if (isinf(d->clip)) return 1;
    double sum = 0;
    for (const Part *part = parts; part < parts + d->parts; part++) {
        vector squares = ZERO;
        for (count i = 0; i < part->size; i += LANES) {
            vector g = load(part->gradient + run * part->size + i, part->size - i, 1);
            squares += g * g;
        }
        sum += total(squares);
    }
    double factor = d->clip / (sqrt(sum) + 1e-6);
    return factor > 1 ? 1 : factor;
}

int descend(int first, int last, const Descent *d, const Part *parts) {
    real momentum = d->momentum, rate = 1 - d->momentum, second_rate = 1 - d->second_momentum;
    double updates = *d->counter * d->turns + d->turn, schedule = scheduled(d, *d->counter);
    double correction = sqrt(1 - pow(d->second_momentum, updates));
    real epsilon = d->epsilon * correction;
    real unbias = correction / (1 - pow(d->momentum, updates));
    for (count run = first; run < last; run++) {
        real clip = clipping(d, parts, run), decay = d->decay[run], shrink = d->coupled ? 0 : decay;
        for (const Part *part = parts; part < parts + d->parts; part++) {
            count own = run * d->size + part->offset, size = part->size;
            real *values = d->values + own, *mean = d->first + own;
            real *square = d->second ? d->second + own : NULL;
            const real *gradient = part->gradient + run * size;
            real lr = d->lr[run] * schedule * (part->slow ? d->factor : 1);
            for (count i = 0; i < size; i += LANES) {
                vector value = AT(values + i), m = AT(mean + i);
                vector g = clip * load(gradient + i, size - i, 1), direction;
                if (square) {
                    vector v = AT(square + i);
                    if (d->coupled) g += decay * value;
                    m += rate * (g - m), AT(square + i) = v += second_rate * (g * g - v);
                    direction = shrink * value + unbias * m / (root(v) + epsilon);
                } else {
                    g += decay * value, m = momentum * m + g;
                    direction = g + momentum * m;
                }
                AT(values + i) = value - lr * direction, AT(mean + i) = m;
            }
        }
    }
    return 0;
}
