/* The optimiser's step in one pass over each run's values. It leaves their gradient at zero. */
#include "vectors.h"

/* All but `factors`, which may be null, and the settings per run, are (runs, size). */
typedef struct {
    count size;
    real *values, *gradient, *first, *second;
    const real *lr, *decay, *factors;
    double clip, momentum, second_momentum, epsilon;
} Descent;

static real clipping(const Descent *d, const real *gradient) {
    if (isinf(d->clip)) return 1;
    vector squares = ZERO;
    for (count i = 0; i < d->size; i += LANES) {
        vector part = load(gradient + i, d->size - i, 1);
        squares += part * part;
    }
    double sum = 0;
    for (count i = 0; i < LANES; i++) sum += squares[i];
    double factor = d->clip / (sqrt(sum) + 1e-6);
    return factor > 1 ? 1 : factor;
}

/* `steps` counts this one. Without `second` it is Nesterov SGD, and else AdamW. */
void descend(count first, count last, const Descent *d, double schedule, count steps) {
    real momentum = d->momentum, rate = 1 - d->momentum, second_rate = 1 - d->second_momentum;
    double correction = sqrt(1 - pow(d->second_momentum, steps));
    real epsilon = d->epsilon * correction, unbias = correction / (1 - pow(d->momentum, steps));
    for (count run = first, size = d->size; run < last; run++) {
        real *values = d->values + run * size, *gradient = d->gradient + run * size;
        real *mean = d->first + run * size, *square = d->second ? d->second + run * size : NULL;
        real clip = clipping(d, gradient), decay = d->decay[run], base = d->lr[run] * schedule;
        const real *factors = d->factors;
        for (count i = 0; i < size; i += LANES) {
            count n = size - i;
            vector value = load(values + i, n, 1), m = load(mean + i, n, 1);
            vector g = clip * load(gradient + i, n, 1), direction;
            if (square) {
                vector v = load(square + i, n, 1);
                m += rate * (g - m), v += second_rate * (g * g - v);
                direction = decay * value + unbias * m / (root(v) + epsilon);
                store(square + i, n, v);
            } else {
                g += decay * value, m = momentum * m + g;
                direction = g + momentum * m;
            }
            if (factors) direction *= load(factors + i, n, 1);
            store(values + i, n, value - base * direction);
            store(mean + i, n, m);
            store(gradient + i, n, ZERO);
        }
    }
}
