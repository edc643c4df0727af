/* The terms of losses.py that are sums over a row's features, and the draw from a posterior.
   All tensors are (runs, rows, n) or (runs, rows, 1). Those that are written have their rows last. */
#include "elementary.h"

/* Returns one run of `from` as (n, rows) with contiguous rows, copied to `memory` if needed. */
static View rows_last(count rows, count n, View from, count run, real *memory) {
    from = transposed(of_run(from, run));
    if (from.column == 1) return from;
    copy(n, rows, from, matrix(memory, padded(rows)));
    return matrix(memory, padded(rows));
}

#define GET(m) load((m).data + j * (m).row + i, rows - i, 1)
#define PUT(view, value) \
    store((view).data + run * (view).run + j * (view).column + i, rows - i, value)

/* Σ ½ (a − b)² or, if `logistic`, Σ log(1 + e^a) − b a; then × `scale`. `b.data` may be null. */
typedef struct {
    count rows, n, logistic;
    View a, b;
    double scale;
} RowLoss;

int row_loss_forward(int first, int last, const RowLoss *loss, const View *sums) {
    count rows = loss->rows, n = loss->n, size = n * padded(rows);
    real *scratch = allocate(2 * size);
    if (!scratch) return 1;
    for (count run = first; run < last; run++) {
        View a = rows_last(rows, n, loss->a, run, scratch), b = {0};
        if (loss->b.data) b = rows_last(rows, n, loss->b, run, scratch + size);
        for (count i = 0; i < rows; i += LANES) {
            /* A factor is at most 2, so 64 of them share one logarithm. */
            vector sum = ZERO, product = ZERO + 1;
            for (count j = 0; j < n; j++) {
                vector x = GET(a), y = ZERO;
                if (b.data) y = GET(b);
                if (!loss->logistic) {
                    sum += (real)0.5 * (x - y) * (x - y);
                    continue;
                }
                sum += x * (pick(x > 0, ZERO + 1, ZERO) - y);
                product *= 1 + exponential(pick(x > 0, -x, x));
                if (j % 64 == 63 || j == n - 1) sum += logarithm(product), product = ZERO + 1;
            }
            store(sums->data + run * sums->run + i, rows - i, (real)loss->scale * sum);
        }
    }
    free(scratch);
    return 0;
}

typedef struct {
    View grad_sums, grad_a;
} RowLossGradients;

int row_loss_backward(int first, int last, const RowLoss *loss, const RowLossGradients *by) {
    count rows = loss->rows, n = loss->n, size = n * padded(rows);
    real *scratch = allocate(2 * size + padded(rows));
    if (!scratch) return 1;
    for (count run = first; run < last; run++) {
        View a = rows_last(rows, n, loss->a, run, scratch), b = {0};
        if (loss->b.data) b = rows_last(rows, n, loss->b, run, scratch + size);
        View outer = rows_last(rows, 1, by->grad_sums, run, scratch + 2 * size);
        for (count j = 0; j < n; j++)
            for (count i = 0; i < rows; i += LANES) {
                vector x = GET(a), factor = (real)loss->scale * load(outer.data + i, rows - i, 1);
                if (loss->logistic) x = 1 / (1 + exponential(-x));
                if (b.data) x -= GET(b);
                PUT(by->grad_a, factor * x);
            }
    }
    free(scratch);
    return 0;
}

/* z = mean + e^(v / 2) noise and log q = −½ Σ (v + 1), where v is `log_var`, at most `limit`. */
typedef struct {
    count rows, n;
    View mean, log_var, noise;
    double limit;
} Posterior;

typedef struct {
    View z, log_q;
} Drawn;

int posterior_forward(int first, int last, const Posterior *p, const Drawn *drawn) {
    count rows = p->rows, n = p->n, size = n * padded(rows);
    real *scratch = allocate(3 * size), limit = p->limit;
    if (!scratch) return 1;
    for (count run = first; run < last; run++) {
        View mean = rows_last(rows, n, p->mean, run, scratch);
        View log_var = rows_last(rows, n, p->log_var, run, scratch + size);
        View noise = rows_last(rows, n, p->noise, run, scratch + 2 * size);
        for (count i = 0; i < rows; i += LANES) {
            vector sum = ZERO;
            for (count j = 0; j < n; j++) {
                vector v = pick(GET(log_var) > limit, ZERO + limit, GET(log_var));
                PUT(drawn->z, GET(mean) + exponential((real)0.5 * v) * GET(noise));
                sum += v + 1;
            }
            store(drawn->log_q.data + run * drawn->log_q.run + i, rows - i, (real)-0.5 * sum);
        }
    }
    free(scratch);
    return 0;
}

/* The gradient with respect to the mean is `grad_z` itself. */
typedef struct {
    View grad_z, grad_log_q, grad_log_var;
} PosteriorGradients;

int posterior_backward(int first, int last, const Posterior *p, const PosteriorGradients *by) {
    count rows = p->rows, n = p->n, size = n * padded(rows);
    real *scratch = allocate(3 * size + padded(rows)), limit = p->limit;
    if (!scratch) return 1;
    for (count run = first; run < last; run++) {
        View grad_z = rows_last(rows, n, by->grad_z, run, scratch);
        View log_var = rows_last(rows, n, p->log_var, run, scratch + size);
        View noise = rows_last(rows, n, p->noise, run, scratch + 2 * size);
        View grad_log_q = rows_last(rows, 1, by->grad_log_q, run, scratch + 3 * size);
        for (count j = 0; j < n; j++)
            for (count i = 0; i < rows; i += LANES) {
                vector v = GET(log_var), outer = load(grad_log_q.data + i, rows - i, 1);
                vector inner = GET(grad_z) * exponential((real)0.5 * v) * GET(noise);
                PUT(by->grad_log_var, pick(v <= limit, (real)0.5 * (inner - outer), ZERO));
            }
    }
    free(scratch);
    return 0;
}
