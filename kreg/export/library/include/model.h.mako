/* Written by `kreg export`. Pass ${name}_model to kreg_open.
% for side, ports in (("input", schedule.inputs), ("output", schedule.outputs)):
% for index, (key, port) in enumerate(ports.items()):
 *   ${side} ${index}: ${string(key).replace("*", "_")}, ${port.tensor} ${port.dtype}
% endfor
% endfor
% for index, (label, maximum) in enumerate(subject.maxima.items()):
 *   open size ${index}: ${string(label).replace("*", "_")}, up to ${maximum}
% endfor
 */
#ifndef ${name.upper()}_MODEL_H
#define ${name.upper()}_MODEL_H

#include "kreg.h"

#ifdef __cplusplus
extern "C" {
#endif

extern const kreg_model ${name}_model;

#ifdef __cplusplus
}
#endif

#endif
