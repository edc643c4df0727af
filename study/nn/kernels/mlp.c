/* The MLP of layers.py, forward and backward, one run at a time so that it stays in the cache. */
#include "vectors.h"

#define MOMENTUM ((real)0.1)
#define EPSILON ((real)1e-5)

/* Without a batch norm `scale.values` is null, and without dropout `noise.data`. */
typedef struct {
    count inputs, outputs, activated;
    Parameter weight, bias, scale, shift;
    real *running_mean, *running_var;
    View noise;
} Layer;

/* `stride` lies between two runs' parameters, and `sizes` has the rows of each batch norm group. */
typedef struct {
    count depth, stride, rows, groups, training;
    double slope, dropout;
    const count *sizes;
    const Layer *layers;
} Network;

/* What a layer keeps for the backward pass. */
typedef struct {
    real *output, *normal, *inverse_spread;
} Kept;

static count kept_by(const Network *net, const Layer *layer) {
    count rows = layer->scale.values ? 2 * net->rows + net->groups : net->rows;
    return rows * padded(layer->outputs);
}

static Kept kept_at(const Network *net, const Layer *layer, real *memory) {
    count size = net->rows * padded(layer->outputs);
    return (Kept){memory, memory + size, memory + 2 * size};
}

/* The number of values that one run keeps. */
count mlp_kept(const Network *net) {
    count total = 0;
    for (count i = 0; i < net->depth; i++) total += kept_by(net, net->layers + i);
    return total;
}

static count widest(const Network *net) {
    count width = padded(net->layers[0].inputs);
    for (count i = 0; i < net->depth; i++) width = most(width, padded(net->layers[i].outputs));
    return width;
}

static count panel_size(const Network *net) { return 2 * LANES * most(net->rows, widest(net)); }

/* The number of values that a call needs as `scratch`. */
count mlp_scratch(const Network *net) {
    return panel_size(net) + widest(net) * (2 * net->rows + widest(net));
}

/* Goes through the vectors of one group's rows in the order of memory. */
#define EACH(i, j) \
    for (count start = first * row; start < (first + size) * row; start += row) \
        for (count j = 0, i = start; j < width; j++, i += LANES)
#define COLUMNS(j, at) for (count j = 0, at = 0; j < width; j++, at += LANES)

static void normalise(const Network *net, const Layer *layer, count run, Kept kept) {
    count n = layer->outputs, row = padded(n), width = (n + LANES - 1) / LANES;
    vector mean[width], var[width], inverse[width], scale[width], shift[width];
    for (count group = 0, first = 0; group < net->groups; first += net->sizes[group++]) {
        count size = net->sizes[group], own = (run * net->groups + group) * n;
        real *means = layer->running_mean + own, *vars = layer->running_var + own;
        if (size && net->training) {
            COLUMNS(j, at) mean[j] = var[j] = ZERO;
            EACH(i, j) mean[j] += AT(kept.output + i);
            COLUMNS(j, at) mean[j] /= (real)size;
            EACH(i, j) var[j] += (AT(kept.output + i) - mean[j]) * (AT(kept.output + i) - mean[j]);
            COLUMNS(j, at) {
                vector unbiased = var[j] / (real)(size - 1);
                add_to(means + at, n - at, MOMENTUM * (mean[j] - load(means + at, n - at, 1)));
                add_to(vars + at, n - at, MOMENTUM * (unbiased - load(vars + at, n - at, 1)));
                var[j] /= (real)size;
            }
        } else {
            COLUMNS(j, at) mean[j] = load(means + at, n - at, 1), var[j] = load(vars + at, n - at, 1);
        }
        COLUMNS(j, at) {
            inverse[j] = AT(kept.inverse_spread + group * row + at) = 1 / root(var[j] + EPSILON);
            scale[j] = load(layer->scale.values + run * net->stride + at, n - at, 1);
            shift[j] = load(layer->shift.values + run * net->stride + at, n - at, 1);
        }
        EACH(i, j) {
            vector normal = AT(kept.normal + i) = (AT(kept.output + i) - mean[j]) * inverse[j];
            AT(kept.output + i) = normal * scale[j] + shift[j];
        }
    }
}

static void normalise_backward(const Network *net, const Layer *layer, count run, Kept kept,
                               real *gradient) {
    count n = layer->outputs, row = padded(n), width = (n + LANES - 1) / LANES;
    vector sum[width], along[width], factor[width];
    for (count group = 0, first = 0; group < net->groups; first += net->sizes[group++]) {
        count size = net->sizes[group], own = run * net->stride;
        COLUMNS(j, at) sum[j] = along[j] = ZERO;
        EACH(i, j) sum[j] += AT(gradient + i), along[j] += AT(gradient + i) * AT(kept.normal + i);
        COLUMNS(j, at) {
            add_to(layer->shift.gradient + own + at, n - at, sum[j]);
            add_to(layer->scale.gradient + own + at, n - at, along[j]);
            factor[j] = load(layer->scale.values + own + at, n - at, 1) *
                        AT(kept.inverse_spread + group * row + at);
            sum[j] /= (real)size, along[j] /= (real)size;
        }
        EACH(i, j)
            AT(gradient + i) = factor[j] * (AT(gradient + i) - sum[j] - along[j] * AT(kept.normal + i));
    }
}

static void activate(const Network *net, const Layer *layer, count run, real *y) {
    count n = layer->outputs, row = padded(n), rows = net->rows;
    real slope = net->slope, dropout = net->dropout, gain = 1 / (1 - net->dropout);
    for (count i = 0; i < rows * row; i += LANES)
        AT(y + i) = pick(AT(y + i) > 0, AT(y + i), slope * AT(y + i));
    if (!layer->noise.data) return;
    View noise = of_run(layer->noise, run);
    for (count j = 0; j < n; j += LANES)
        for (count i = 0; i < rows; i++) {
            vector draws = load(noise.data + i * noise.row + j * noise.column, n - j, noise.column);
            AT(y + i * row + j) *= pick(draws >= dropout, ZERO + gain, ZERO);
        }
}

/* The output tells the slope: it has the input's sign, and is zero where it was dropped. */
static void activate_backward(const Network *net, const Layer *layer, real *y, real *gradient) {
    real gain = layer->noise.data ? 1 / (1 - net->dropout) : 1;
    vector above = ZERO + gain, below = above * (real)net->slope;
    count size = net->rows * padded(layer->outputs);
    if (layer->noise.data)
        for (count i = 0; i < size; i += LANES)
            AT(gradient + i) *= pick(AT(y + i) > 0, above, pick(AT(y + i) < 0, below, ZERO));
    else
        for (count i = 0; i < size; i += LANES) AT(gradient + i) *= pick(AT(y + i) > 0, above, below);
}

/* y = MLP(x). `memory` has room for what each run keeps, but without `keep` one place is reused. */
void mlp_forward(count first, count last, real *scratch, const Network *net, const View *x,
                 const View *y, real *memory, count keep) {
    for (count run = first; run < last; run++) {
        View input = of_run(*x, run);
        real *free = memory + (keep ? run : first) * mlp_kept(net);
        const Layer *layer = net->layers;
        for (; layer < net->layers + net->depth; free += kept_by(net, layer++)) {
            Kept kept = kept_at(net, layer, free);
            View weight = matrix(layer->weight.values + run * net->stride, layer->inputs);
            multiply(net->rows, layer->outputs, layer->inputs, input, transposed(weight),
                     layer->bias.values + run * net->stride, kept.output, scratch);
            if (layer->scale.values) normalise(net, layer, run, kept);
            if (layer->activated) activate(net, layer, run, kept.output);
            input = matrix(kept.output, padded(layer->outputs));
        }
        copy(net->rows, layer[-1].outputs, input, of_run(*y, run));
    }
}

static void linear_backward(const Network *net, const Layer *layer, count run, View input,
                            real *gradient, real *product, real *panel) {
    count n = layer->outputs, k = layer->inputs, row = padded(n), own = run * net->stride;
    count first = 0, size = net->rows, width = (n + LANES - 1) / LANES;
    vector sum[width];
    COLUMNS(j, at) sum[j] = ZERO;
    EACH(i, j) sum[j] += AT(gradient + i);
    COLUMNS(j, at) add_to(layer->bias.gradient + own + at, n - at, sum[j]);
    multiply(n, k, net->rows, transposed(matrix(gradient, row)), input, NULL, product, panel);
    for (count i = 0; i < n; i++)
        for (count j = 0; j < k; j += LANES)
            add_to(layer->weight.gradient + own + i * k + j, k - j, AT(product + i * padded(k) + j));
}

/* Adds to the parameters' gradients, and writes x's to `dx` unless its data is null. */
void mlp_backward(count first, count last, real *scratch, const Network *net, const View *x,
                  const View *dy, const View *dx, real *memory) {
    count rows = net->rows, size = rows * widest(net);
    real *gradient = scratch + panel_size(net), *next = gradient + size, *product = next + size;
    for (count run = first; run < last; run++) {
        const Layer *layer = net->layers + net->depth - 1;
        real *free = memory + (run + 1) * mlp_kept(net);
        memset(gradient, 0, rows * padded(layer->outputs) * sizeof(real));
        copy(rows, layer->outputs, of_run(*dy, run), matrix(gradient, padded(layer->outputs)));
        for (count i = net->depth - 1; i >= 0; i--) {
            layer = net->layers + i;
            Kept kept = kept_at(net, layer, free -= kept_by(net, layer));
            View input = of_run(*x, run);
            if (i) input = matrix(free - kept_by(net, layer - 1), padded(layer->inputs));
            if (layer->activated) activate_backward(net, layer, kept.output, gradient);
            if (layer->scale.values) normalise_backward(net, layer, run, kept, gradient);
            linear_backward(net, layer, run, input, gradient, product, scratch);
            if (!i && !dx->data) break;
            View weight = matrix(layer->weight.values + run * net->stride, layer->inputs);
            multiply(rows, layer->inputs, layer->outputs, matrix(gradient, padded(layer->outputs)),
                     weight, NULL, next, scratch);
            real *used = gradient;
            gradient = next, next = used;
        }
        if (dx->data)
            copy(rows, layer->inputs, matrix(gradient, padded(layer->inputs)), of_run(*dx, run));
    }
}
