/* Built against the headers that release 0.1 exported, and linked with today's library. */
#include <stdio.h>

#include "released/net.h"

int main(void) {
    const kreg_options options = {.data = "exported/data", .cache = "kernels.cache"};
    kreg_session *session = kreg_open(&net_model, &options);
    const float x[6] = {1, 2, 3, -1, -2, -3};
    float y[8];
    const void *inputs[] = {x};
    void *outputs[] = {y};
    const int failed = kreg_run(session, inputs, outputs);
    const kreg_tensor *output = &net_model.outputs[0];
    if (failed) fprintf(stderr, "%s\n", kreg_error(session));
    else printf("%s %d %zu %zu %g %g\n", output->name, output->dtype == KREG_FLOAT32,
                output->count, output->bytes, y[0], y[7]);
    kreg_close(session);
    return failed != 0;
}
