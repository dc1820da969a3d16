## Declares `inside` and `from` for the output pixel `pixel` at `tap`: whether the tap meets the input, and at which
## element. `from` is 0 outside it, so that it can be read regardless.
<%def name="locate(pixel, suffix='')">
<%
outs, taps = [max(walk.out, 1) for walk in walks], [walk.taps for walk in walks]
names = [f"{axis}{suffix}" for axis in ("plane", "row", "col")]
%>\
% for axis, (name, walk) in enumerate(zip(names, walks)):
const int ${name} = ${pixel} / ${prod(outs[axis + 1 :])} % ${outs[axis]} * ${walk.stride} - ${walk.before}
    + tap / ${prod(taps[axis + 1 :])} % ${walk.taps} * ${walk.dilation};
% endfor
const bool inside${suffix} = ${" && ".join(f"(uint){name} < {walk.size}" for name, walk in zip(names, walks) if walk.padded) or "true"};
const int from${suffix} = inside${suffix} ? ${pixel} / ${prod(outs)} * ${x.strides[0]} + ${" + ".join(f"{name} * {stride}" for name, stride in zip(names, x.strides[1:]))} : 0;
</%def>
