/* Runs the model on its captured inputs, checks the outputs and prints timings.
   Exit status: 0 all held; 1 an output is wrong; 2 bad usage or set-up. */
#define _POSIX_C_SOURCE 199309L
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "internal.h"
#include "selftest.h"

#ifndef KREG_DATA
#define KREG_DATA "data"
#endif

static const char USAGE[] = "usage: selftest [--data DIR] [--cache FILE] [--device TEXT] [--runs N] [--describe]\n";

static double milliseconds(void) {
#ifdef CLOCK_MONOTONIC
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
#else
    return 1e3 * clock() / CLOCKS_PER_SEC; /* wall-clock time on Windows */
#endif
}

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (memory) return memory;
    fputs("selftest: out of memory\n", stderr);
    exit(2);
}

static void require(kreg_session *session, int failed) {
    if (!failed) return;
    fprintf(stderr, "selftest: %s\n", kreg_error(session));
    kreg_close(session);
    exit(2);
}

static double element(const void *data, kreg_dtype dtype, size_t i) {
    switch (dtype) {
    case KREG_FLOAT32: return ((const float *)data)[i];
    case KREG_FLOAT16:
    case KREG_BFLOAT16: return kreg_widen(((const uint16_t *)data)[i], dtype);
    case KREG_INT8: return ((const int8_t *)data)[i];
    case KREG_INT16: return ((const int16_t *)data)[i];
    case KREG_UINT16: return ((const uint16_t *)data)[i];
    case KREG_INT32: return ((const int32_t *)data)[i];
    case KREG_UINT32: return ((const uint32_t *)data)[i];
    case KREG_INT64: return (double)((const int64_t *)data)[i];
    default: return ((const uint8_t *)data)[i];
    }
}

/* Returns whether the output holds. Matching NaNs and infinities agree. */
static int judge(const kreg_tensor *tensor, const void *actual, const void *expected, double allowance, int quiet) {
    double squares = 0, widest = 0;
    size_t worst = 0;
    for (size_t i = 0; i < tensor->count; i++) {
        const double got = element(actual, tensor->dtype, i), want = element(expected, tensor->dtype, i);
        if (got == want || (isnan(got) && isnan(want))) continue;
        const double gap = isnan(got - want) ? INFINITY : fabs(got - want);
        squares += gap * gap;
        if (gap > widest) widest = gap, worst = i;
    }
    if (sqrt(squares) > allowance) {
        printf("FAIL  %s: distance %.3g, allowed %.3g; element %zu is %.9g, not %.9g\n", tensor->name, sqrt(squares),
               allowance, worst, element(actual, tensor->dtype, worst), element(expected, tensor->dtype, worst));
        return 0;
    }
    if (!quiet && squares == 0) printf("pass  %s: exact\n", tensor->name);
    else if (!quiet) printf("pass  %s: distance %.3g, allowed %.3g\n", tensor->name, sqrt(squares), allowance);
    return 1;
}

static kreg_bytes read_captured(kreg_session *session) {
    FILE *file = kreg_open_data(session, "selftest.bin");
    require(session, !file);
    const kreg_bytes all = kreg_read_all(file);
    if (!all.data || kreg_checksum(all.data, all.size) != tested_checksum)
        require(session,
                kreg_fail(&session->driver, "%s/selftest.bin: is damaged, or from another export", session->data));
    return all;
}

/* The next case's inputs, then its expected outputs. */
static void **take_arrays(const kreg_session *session, kreg_bytes *left) {
    const size_t count = tested_model->input_count + tested_model->output_count;
    void **arrays = allocate(count, sizeof *arrays);
    for (size_t i = 0; i < count; i++) {
        const size_t wanted = session->tensors[i].bytes, bytes = wanted < left->size ? wanted : left->size;
        arrays[i] = memcpy(allocate(wanted, 1), left->data, bytes);
        left->data += bytes, left->size -= bytes;
    }
    return arrays;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void print_layers(kreg_session *session, const void *const *inputs) {
    const kreg_launch *launches = tested_model->plan->launches;
    double *times = allocate(tested_model->layer_count, sizeof *times);
    require(session, kreg_profile(session, inputs, times));
    for (size_t i = session->schedule->first_launch, printed = KREG_NONE; i < session->schedule->end_launch; i++) {
        if (launches[i].layer == printed) continue;
        printed = launches[i].layer;
        printf("%10.1f us  %s\n", times[printed], tested_model->layer_names[printed]);
    }
    free(times);
}

static int test(kreg_session *session, const tested_case *given, kreg_bytes *left, size_t runs) {
    const kreg_model *model = tested_model;
    for (size_t i = 0; i < model->size_count; i++)
        printf("%s=%zu%c", model->sizes[i].name, given->sizes[i], i + 1 < model->size_count ? ' ' : '\n');
    require(session, kreg_set_sizes(session, given->sizes));
    const kreg_tensor *tensors = kreg_outputs(session);
    void **captured = take_arrays(session, left), **outputs = allocate(model->output_count, sizeof *outputs);
    const void *const *inputs = (const void *const *)captured;
    double *times = allocate(runs, sizeof *times);
    int held = 1;
    for (size_t i = 0; i < model->output_count; i++) outputs[i] = allocate(tensors[i].bytes, 1);
    /* Run 0 is not timed. Every run is checked, since a race may show in only some. */
    for (size_t run = 0; run <= runs && held; run++) {
        const double began = milliseconds();
        require(session, kreg_run(session, inputs, outputs));
        times[run] = milliseconds() - began;
        for (size_t i = 0; i < model->output_count; i++)
            held &= judge(&tensors[i], outputs[i], captured[model->input_count + i], given->allowances[i], run > 0);
    }
    if (held && runs) {
        if (given == tested_cases) print_layers(session, inputs);
        qsort(times + 1, runs, sizeof *times, ascending);
        printf("%zu runs, with transfers: median %.3f ms, best %.3f ms\n", runs, times[1 + runs / 2], times[1]);
    }
    for (size_t i = 0; i < model->input_count + model->output_count; i++) free(captured[i]);
    for (size_t i = 0; i < model->output_count; i++) free(outputs[i]);
    free(captured), free(outputs), free(times);
    return held;
}

static int describe_device(const char *wanted) {
    static kreg_driver driver;
    if (kreg_pick_device(&driver, tested_model, wanted)) return fprintf(stderr, "selftest: %s\n", driver.error), 2;
    kreg_describe(&driver, &driver.device, stdout);
    return 0;
}

int main(int argc, char **argv) {
    char cache[KREG_PATH];
    kreg_options options = {.data = "data", .cache = cache};
    const char *runs = "20";
    int describe = 0;
    snprintf(cache, sizeof cache, "%s.cache", argv[0]);
    FILE *built_beside = fopen(KREG_DATA "/weights.bin", "rb");
    if (built_beside) {
        options.data = KREG_DATA;
        fclose(built_beside);
    }
    for (int i = 1; i < argc; i++) {
        if (!strcmp(argv[i], "--describe")) describe = 1;
        else if (i + 1 < argc && !strcmp(argv[i], "--data")) options.data = argv[++i];
        else if (i + 1 < argc && !strcmp(argv[i], "--cache")) options.cache = argv[++i];
        else if (i + 1 < argc && !strcmp(argv[i], "--device")) options.device = argv[++i];
        else if (i + 1 < argc && !strcmp(argv[i], "--runs")) runs = argv[++i];
        else return fputs(USAGE, stderr), 2;
    }
    if (!*runs || strlen(runs) > 6 || runs[strspn(runs, "0123456789")]) return fputs(USAGE, stderr), 2;
    if (describe) return describe_device(options.device);

    const double began = milliseconds();
    kreg_session *session = kreg_open(tested_model, &options);
    require(session, kreg_error(session) != NULL);
    const kreg_info info = kreg_about(session);
    printf("running on %s (%s)\nexported for %s (%s)\n", info.device, info.platform, tested_model->device,
           tested_model->platform);
    printf("opened in %.0f ms: %zu programs compiled, %zu from the cache\n", milliseconds() - began, info.compiled,
           info.cached);
    const kreg_bytes captured = read_captured(session);
    kreg_bytes left = captured;
    int held = 1;
    for (size_t i = 0; i < tested_case_count; i++) held &= test(session, &tested_cases[i], &left, (size_t)atol(runs));
    free(captured.data);
    kreg_close(session);
    puts(held ? "PASS" : "FAIL");
    return !held;
}
