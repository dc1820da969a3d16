// Winograd convolution in fp32 on Hopper: the transforms of conv/winograd.cl.mako around the products of
// gemm/wgmma.cl.mako, whose tunables these are. The products take three tf32 passes even where tf32 is allowed,
// since the transforms would magnify its rounding.
<%! VIEWS = True %>\
<%namespace name="winograd" file="lib/winograd.mako"/>
<%namespace name="hopper" file="lib/gemm_hopper.mako"/>
<% schedule = plan.module("conv/winograd.py").hopper_schedule(gemm, device, TILE, BN, GROUPS, STAGES) %>
<%winograd:around m="${TILE}" pointwise="${schedule.tile.source}" WG="${128}" args="spread, filters, products">
${hopper.product(schedule, spread, filters, products)}
</%winograd:around>
