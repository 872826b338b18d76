// The workloads in C: how fast this CPU can go, overflow checks included. Unlike anfray, they fuse multiply and add,
// ignore NaN, and have a tanh that is poor near zero.
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

long collatz(long limit) {
    long best = 0;
    for (long start = 1; start < limit; start++) {
        long n = start, steps = 0;
        while (n != 1) {
            long up;
            if (__builtin_mul_overflow(n, 3, &up) | __builtin_add_overflow(up, 1, &up)) return -1;
            n = n & 1 ? up : n >> 1;
            steps++;
        }
        if (steps > best) best = steps;
    }
    return best;
}

long heat(const double *start, double *out, long n, double tol) {
    double *spare = malloc(8 * n * n), *u = out, *w = spare, change = 1e300;
    memcpy(u, start, 8 * n * n), memcpy(w, start, 8 * n * n);
    long steps = 0;
    for (; change > tol; steps++) {
        change = 0;
#pragma omp parallel for reduction(max : change)
        for (long i = 1; i < n - 1; i++)
#pragma omp simd reduction(max : change)
            for (long k = i * n + 1; k < i * n + n - 1; k++) {
                w[k] = 0.25 * (u[k - n] + u[k + n] + u[k - 1] + u[k + 1]);
                double d = fabs(w[k] - u[k]);
                change = d > change ? d : change;
            }
        double *t = u;
        u = w, w = t;
    }
    if (u != out) memcpy(out, u, 8 * n * n);
    free(spare);
    return steps;
}

static inline float vector_exp(float x) {
    x = x < -87.f ? -87.f : x > 88.f ? 88.f : x;
    float k = rintf(x * 1.44269504f), r = x - k * 0.693359375f + k * 2.12194440e-4f;
    float p = 1 + r * (1 + r * (.5f + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720))))));
    union { int32_t i; float f; } scale = {((int32_t)k + 127) << 23};
    return p * scale.f;
}

void gelu_softmax(const float *x, float *out, long rows, long n) {
#pragma omp parallel for
    for (long i = 0; i < rows; i++) {
        const float *v = x + i * n;
        float *o = out + i * n, top = -3e38f, sum = 0;
#pragma omp simd reduction(max : top)
        for (long j = 0; j < n; j++) {
            float t = 1 - 2 / (vector_exp(2 * 0.7978845608f * (v[j] + 0.044715f * v[j] * v[j] * v[j])) + 1);
            o[j] = 0.5f * v[j] * (1 + t);
            top = o[j] > top ? o[j] : top;
        }
#pragma omp simd reduction(+ : sum)
        for (long j = 0; j < n; j++) sum += o[j] = vector_exp(o[j] - top);
#pragma omp simd
        for (long j = 0; j < n; j++) o[j] /= sum;
    }
}

// n is a multiple of 4.
long conjugate_gradient(const double *a, const double *b, double *out, long n, double tol) {
    double *x = calloc(4 * n, 8), *r = x + n, *p = r + n, *ap = p + n, rr = 0;
    for (long i = 0; i < n; i++) r[i] = p[i] = b[i], rr += b[i] * b[i];
    long steps = 0;
    for (; rr > tol * tol; steps++) {
        for (long i = 0; i < n; i += 4) {
            double s0 = 0, s1 = 0, s2 = 0, s3 = 0;
            const double *row = a + i * n;
#pragma omp simd reduction(+ : s0, s1, s2, s3)
            for (long j = 0; j < n; j++) s0 += row[j] * p[j], s1 += row[n + j] * p[j], s2 += row[2 * n + j] * p[j], s3 += row[3 * n + j] * p[j];
            ap[i] = s0, ap[i + 1] = s1, ap[i + 2] = s2, ap[i + 3] = s3;
        }
        double pap = 0, next = 0;
#pragma omp simd reduction(+ : pap)
        for (long i = 0; i < n; i++) pap += p[i] * ap[i];
#pragma omp simd reduction(+ : next)
        for (long i = 0; i < n; i++) x[i] += rr / pap * p[i], r[i] -= rr / pap * ap[i], next += r[i] * r[i];
        for (long i = 0; i < n; i++) p[i] = r[i] + next / rr * p[i];
        rr = next;
    }
    memcpy(out, x, 8 * n);
    free(x);
    return steps;
}

#define EACH for (int i = 0; i < 3; i++)
static inline void lorenz(const double *y, double *k) { k[0] = 10 * (y[1] - y[0]), k[1] = y[0] * (28 - y[2]) - y[1], k[2] = y[0] * y[1] - 8. / 3 * y[2]; }

long adaptive_ode(const double *start, double *out, double t_end, double tol) {
    double y[3] = {start[0], start[1], start[2]}, a[3], b[3], c[3], d[3], z[3], t = 0, h = 1e-3;
    long steps = 0;
    while (t < t_end) {
        double error = 0;
        h = h < t_end - t ? h : t_end - t;
        lorenz(y, a);
        EACH z[i] = y[i] + .5 * h * a[i];
        lorenz(z, b);
        EACH z[i] = y[i] + .75 * h * b[i];
        lorenz(z, c);
        EACH z[i] = y[i] + h * (2 * a[i] + 3 * b[i] + 4 * c[i]) / 9;
        lorenz(z, d);
        EACH { double e = fabs(h * (-5 * a[i] + 6 * b[i] + 8 * c[i] - 9 * d[i]) / 72); error = e > error ? e : error; }
        if (error <= tol) { t += h, steps++; EACH y[i] = z[i]; }
        double grow = .9 * pow(tol / (error + 1e-300), 1. / 3);
        h *= grow < .2 ? .2 : grow > 5 ? 5 : grow;
    }
    EACH out[i] = y[i];
    return steps;
}
