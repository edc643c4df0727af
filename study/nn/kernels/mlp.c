/* The MLP of layers.py, forward and backward, one run at a time so that it stays in the cache.

   Activations and their gradients are (features, rows), with the rows padded to whole vectors.
   A gradient is zero in the padding. */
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

/* `sizes` has the rows of each batch norm group. */
typedef struct {
    count depth, rows, groups, training;
    const count *sizes;
    const Layer *layers;
    double slope, dropout;
} Network;

/* The values that a layer saves for the backward pass. */
typedef struct {
    real *output, *normal, *inverse_spread;
} Kept;

static count kept_by(const Network *net, const Layer *layer) {
    count size = layer->outputs * padded(net->rows);
    return layer->scale.values ? 2 * size + whole(net->groups * layer->outputs) : size;
}

static Kept kept_at(const Network *net, const Layer *layer, real *memory) {
    count size = layer->outputs * padded(net->rows);
    return (Kept){memory, memory + size, memory + 2 * size};
}

/* Returns the number of values that one run saves for the backward pass. */
count mlp_kept(const Network *net) {
    count size = 0;
    for (count i = 0; i < net->depth; i++) size += kept_by(net, net->layers + i);
    return size;
}

static count widest(const Network *net) {
    count width = net->layers[0].inputs;
    for (count i = 0; i < net->depth; i++) width = most(width, net->layers[i].outputs);
    return width;
}

/* Copies a (rows, columns) matrix so that its rows are whole vectors, which end in zeros. */
static View pad(count rows, count columns, View from, real *memory) {
    View to = matrix(memory, padded(columns));
    if (columns % LANES)
        for (count i = 0; i < rows; i++) AT(memory + i * to.row + whole(columns) - LANES) = ZERO;
    copy(rows, columns, from, to);
    return to;
}

/* Goes through the vectors that hold the rows from `first` to `end`. */
#define GROUP(i) for (count i = first / LANES * LANES; i < end; i += LANES)

/* `inside` in the lanes of vector `i` that belong to the group, and `outside` in the others. */
INLINE vector of_group(count i, count first, count end, vector inside, vector outside) {
    if (i >= first && i + LANES <= end) return inside;
    mask lanes = lane_numbers();
    return pick((lanes >= (int)(first - i)) & (lanes < (int)(end - i)), inside, outside);
}

/* Computes the statistics of all features first, so that their sums can overlap in time. */
static void normalise(const Network *net, const Layer *layer, count run, Kept kept) {
    count n = layer->outputs, row = padded(net->rows);
    const real *scale = values_of(layer->scale, run), *shift = values_of(layer->shift, run);
    real mean[n], var[n];
    for (count group = 0, first = 0; group < net->groups; first += net->sizes[group++]) {
        count size = net->sizes[group], end = first + size, own = (run * net->groups + group) * n;
        real *means = layer->running_mean + own, *vars = layer->running_var + own;
        real *inverse = kept.inverse_spread + group * n, share = (real)1 / size;
        if (!size) continue;
        if (net->training) {
            for (count j = 0; j < n; j++) {
                vector sum = ZERO;
                GROUP(i) sum += of_group(i, first, end, AT(kept.output + j * row + i), ZERO);
                mean[j] = total(sum) * share;
            }
            for (count j = 0; j < n; j++) {
                vector sum = ZERO;
                GROUP(i) {
                    vector centred = AT(kept.output + j * row + i) - mean[j];
                    sum += of_group(i, first, end, centred * centred, ZERO);
                }
                var[j] = total(sum) * share;
            }
            for (count j = 0; j < n; j++) {
                means[j] += MOMENTUM * (mean[j] - means[j]);
                vars[j] += MOMENTUM * (var[j] * size / (size - 1) - vars[j]);
            }
        } else {
            memcpy(mean, means, sizeof mean), memcpy(var, vars, sizeof var);
        }
        for (count j = 0; j < n; j++) inverse[j] = 1 / sqrt(var[j] + EPSILON);
        for (count j = 0; j < n; j++) {
            real *output = kept.output + j * row, *normal = kept.normal + j * row;
            real centre = mean[j], factor = inverse[j], gain = scale[j], offset = shift[j];
            real slope = net->slope;
            GROUP(i) {
                vector unit = (AT(output + i) - centre) * factor, y = unit * gain + offset;
                y = pick(y > 0, y, slope * y);
                AT(normal + i) = of_group(i, first, end, unit, i < first ? AT(normal + i) : ZERO);
                AT(output + i) = of_group(i, first, end, y, AT(output + i));
            }
        }
    }
}

static void normalise_backward(const Network *net, const Layer *layer, count run, Kept kept,
                               real *gradient, real *grad_scale, real *grad_shift) {
    count n = layer->outputs, row = padded(net->rows);
    const real *scale = values_of(layer->scale, run);
    real sums[n], alongs[n];
    memset(grad_scale, 0, sizeof sums), memset(grad_shift, 0, sizeof sums);
    for (count group = 0, first = 0; group < net->groups; first += net->sizes[group++]) {
        count size = net->sizes[group], end = first + size;
        real share = (real)1 / size;
        if (!size) continue;
        for (count j = 0; j < n; j++) {
            vector sum = ZERO, along = ZERO;
            GROUP(i) {
                vector own = of_group(i, first, end, AT(gradient + j * row + i), ZERO);
                sum += own, along += own * AT(kept.normal + j * row + i);
            }
            grad_shift[j] += sums[j] = total(sum), grad_scale[j] += alongs[j] = total(along);
        }
        for (count j = 0; j < n; j++) {
            real *own = gradient + j * row, *normal = kept.normal + j * row;
            real factor = scale[j] * kept.inverse_spread[group * n + j];
            real sum = sums[j] * share, along = alongs[j] * share;
            GROUP(i) {
                vector grad_input = factor * (AT(own + i) - sum - along * AT(normal + i));
                AT(own + i) = of_group(i, first, end, grad_input, AT(own + i));
            }
        }
    }
}

static void drop(const Network *net, const Layer *layer, count run, real *y) {
    count rows = net->rows, row = padded(rows);
    real dropout = net->dropout, gain = 1 / (1 - net->dropout);
    View noise = of_run(layer->noise, run);
    for (count j = 0; j < layer->outputs; j++)
        for (count i = 0; i < rows; i += LANES) {
            vector draws = load(noise.data + i * noise.row + j * noise.column, rows - i, noise.row);
            AT(y + j * row + i) *= pick(draws >= dropout, ZERO + gain, ZERO);
        }
}

/* The slope is read from the output, which has the input's sign and is zero where dropped. */
static void activate_backward(const Network *net, const Layer *layer, real *y, real *gradient) {
    vector above = ZERO + (real)(layer->noise.data ? 1 / (1 - net->dropout) : 1);
    vector below = above * (real)net->slope, at_zero = layer->noise.data ? ZERO : below;
    count row = padded(net->rows);
    for (count j = 0; j < layer->outputs; j++)
        for (count i = j * row; i < j * row + net->rows; i += LANES)
            AT(gradient + i) *= pick(AT(y + i) > 0, above, pick(AT(y + i) < 0, below, at_zero));
}

/* x and y are (runs, rows, features). Without `memory`, nothing is kept for a backward pass. */
typedef struct {
    View x, y;
    real *memory;
} Forward;

int mlp_forward(int first, int last, const Network *net, const Forward *call) {
    count rows = net->rows, row = padded(rows), size = net->layers->inputs * row;
    real *scratch = allocate(size + (call->memory ? 0 : mlp_kept(net)));
    if (!scratch) return 1;
    for (count run = first; run < last; run++) {
        View input = pad(net->layers->inputs, rows, transposed(of_run(call->x, run)), scratch);
        real *memory = call->memory ? call->memory + run * mlp_kept(net) : scratch + size;
        const Layer *layer = net->layers;
        for (; layer < net->layers + net->depth; memory += kept_by(net, layer++)) {
            Kept kept = kept_at(net, layer, memory);
            View weight = matrix(values_of(layer->weight, run), layer->inputs);
            View output = matrix(kept.output, row);
            real slope = layer->activated && !layer->scale.values ? net->slope : 1;
            Finish finish = {values_of(layer->bias, run), NULL, slope, memory + kept_by(net, layer)};
            multiply(layer->outputs, rows, layer->inputs, weight, input, output, finish);
            if (layer->scale.values) normalise(net, layer, run, kept);
            if (layer->noise.data) drop(net, layer, run, kept.output);
            input = output;
        }
        copy(layer[-1].outputs, rows, input, transposed(of_run(call->y, run)));
    }
    free(scratch);
    return 0;
}

/* grad_weight = gradient × inputᵀ, for `gradient` (outputs, rows) and `input` (inputs, rows). The
   product's vectors run along whichever side wastes less on padding. */
static void weight_backward(count outputs, count inputs, count rows, View gradient, View input,
                            real *grad_weight, real *turned, real *product) {
    View to = matrix(grad_weight, inputs);
    if (inputs * (whole(outputs) + 1) * 9 < outputs * (whole(inputs) + 1) * 8) {
        View swap = gradient;
        count other = outputs;
        gradient = input, input = swap, outputs = inputs, inputs = other, to = transposed(to);
    }
    View rows_first = pad(rows, inputs, transposed(input), turned);
    int in_place = to.column == 1 && inputs % LANES == 0;
    View result = in_place ? to : matrix(product, whole(inputs));
    multiply(outputs, inputs, rows, gradient, rows_first, result, (Finish){.slope = 1});
    if (!in_place) copy(outputs, inputs, result, to);
}

/* `grad_x.data` may be null. `grad_parameters` has the weight, the bias and, with a batch norm, the
   scale and the shift of each layer. */
typedef struct {
    View x, grad_y, grad_x;
    real *memory;
    real *grad_parameters[];
} Backward;

int mlp_backward(int first, int last, const Network *net, const Backward *call) {
    count rows = net->rows, row = padded(rows), width = padded(widest(net)), size = row * width;
    real *scratch = allocate(3 * size + width * width);
    if (!scratch) return 1;
    real *turned = scratch + 2 * size, *product = turned + size;
    for (count run = first; run < last; run++) {
        const Layer *layer = net->layers + net->depth - 1;
        real *memory = call->memory + (run + 1) * mlp_kept(net), *const *by = call->grad_parameters;
        for (count i = 0; i < net->depth; i++) by += net->layers[i].scale.values ? 4 : 2;
        View gradient = pad(layer->outputs, rows, transposed(of_run(call->grad_y, run)), scratch);
        View next = matrix(scratch + size, row);
        for (int activated_already = 0; layer >= net->layers; layer--) {
            count n = layer->outputs, k = layer->inputs, is_first = layer == net->layers;
            Kept kept = kept_at(net, layer, memory -= kept_by(net, layer));
            View input = transposed(of_run(call->x, run));
            if (!is_first) input = matrix(memory - kept_by(net, layer - 1), row);
            by -= layer->scale.values ? 4 : 2;
            if (layer->activated && !activated_already)
                activate_backward(net, layer, kept.output, gradient.data);
            if (layer->scale.values)
                normalise_backward(net, layer, run, kept, gradient.data, by[2] + run * n,
                                   by[3] + run * n);
            for (count j = 0; j < n; j++) {
                vector sum = ZERO;
                for (count i = 0; i < rows; i += LANES) sum += AT(gradient.data + j * row + i);
                by[1][run * n + j] = total(sum);
            }
            weight_backward(n, k, rows, gradient, input, by[0] + run * n * k, turned, product);
            if (is_first && !call->grad_x.data) break;
            activated_already = !is_first && layer[-1].activated && !layer[-1].noise.data;
            Finish finish = {NULL, input.data, activated_already ? net->slope : 1};
            if (layer > net->layers + 1) finish.ahead = input.data - kept_by(net, layer - 2);
            View weight = matrix(values_of(layer->weight, run), k), used = gradient;
            multiply(k, rows, n, transposed(weight), gradient, next, finish);
            gradient = next, next = used;
            if (is_first) copy(k, rows, gradient, transposed(of_run(call->grad_x, run)));
        }
    }
    free(scratch);
    return 0;
}
