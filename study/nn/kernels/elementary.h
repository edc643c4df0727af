/* exp and log of a vector, to a few units in the last place. */
#include "vectors.h"

#define SINGLE (sizeof(real) == 4)
#define MANTISSA (SINGLE ? 23 : 52)
#define BIAS (SINGLE ? 127 : 1023)
/* log 2, in two parts. The first has so few bits that its multiples are exact. */
#define LOG_2_HIGH ((real)0x1.62ep-1)
#define LOG_2_LOW ((real)3.1946184945309417e-5)
/* Added to a small number, it rounds that to an integer and leaves it in the lowest bits. */
#define ROUNDER (ZERO + (real)(SINGLE ? 0x1.8p23 : 0x1.8p52))

/* e^x = 2^k e^r, with |r| at most log 2 / 2 and Taylor's series for e^r. */
INLINE vector exponential(vector x) {
    real limit = SINGLE ? 87 : 708;
    vector shifted = x * (real)1.4426950408889634 + ROUNDER, k = shifted - ROUNDER;
    vector r = x - k * LOG_2_HIGH - k * LOG_2_LOW, sum = ZERO + 1;
    UNROLLED for (int i = SINGLE ? 7 : 13; i; i--) sum = 1 + sum * (r * ((real)1 / i));
    vector power = (vector)(((mask)shifted - (mask)ROUNDER + BIAS) << MANTISSA);
    return pick(x < -limit, ZERO, pick(x > limit, ZERO + (real)INFINITY, sum * power));
}

/* log(2^k m) = k log 2 + 2 artanh((m − 1) / (m + 1)), with m between √½ and √2. */
INLINE vector logarithm(vector x) {
    mask exponent = ((mask)x - (mask)(ZERO + (real)0.7071067811865476)) >> MANTISSA;
    vector m = (vector)((mask)x - (exponent << MANTISSA));
    vector k = (vector)(exponent + (mask)ROUNDER) - ROUNDER, s = (m - 1) / (m + 1), sum = ZERO;
    UNROLLED for (int i = SINGLE ? 9 : 21; i > 0; i -= 2) sum = (real)2 / i + sum * (s * s);
    vector special = pick(x == 0, ZERO - (real)INFINITY, pick(x > 0, x, ZERO + (real)NAN));
    return pick((x > 0) & (x < (real)INFINITY), k * LOG_2_HIGH + (k * LOG_2_LOW + s * sum), special);
}
