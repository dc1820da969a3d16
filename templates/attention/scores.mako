## What every Attention kernel does to its scores, and to the sum of their powers.

## The tensors of the launch.
<%def name="signature(entry, items, local)">${kernel(entry, *filter(None, inputs), y, items=items, local=local)}</%def>

## Declares where the tensors' matrices for `head` start.
<%def name="find_head(head)">
% for name, view in {"q": queries, "k": keys, "v": values, "bias": biases, "mask": masks, "y": results}.items():
% if view:
const int ${name}_first = ${view.first(head)};
% endif
% endfor
</%def>

## An element of the bias or mask. Tiles may overhang, so the place is clamped.
<%def name="element(tensor, view, row, key)">\
${tensor.load(f"{tensor}_first + min({row}, {T - 1}) * {view.pitch} + min({key}, {S - 1}) * {view.step}")}\
</%def>

## Turns the product in the variable `score` into a score, but for the keys that its row cannot see.
<%def name="adjust(score, row, key)">
${score} *= ${literal(factor)};
% if bias:
${score} += ${element(bias, biases, row, key)};
% endif
% if mask:
${score} = ${element(mask, masks, row, key)} ? ${score} : ${literal(float(fill))};
% endif
</%def>

## How many keys a row sees.
<%def name="seen(row)">${f"min({row} + {least(causal_offset, S) + 1}, {S})" if causal else S}</%def>

## `value` over `total`. That is 0 for a row that sees no key, and NaN after a score of NaN or infinity.
<%def name="normalised(value, total, ctype)">\
% if guard == "none":
${value} * (1.0f / ${total})\
% else:
(${total} ${"> 0.0f" if guard == "nan" else "!= 0.0f"} ? ${value} * (1.0f / ${total}) : (${ctype})(0.0f))\
% endif
</%def>
