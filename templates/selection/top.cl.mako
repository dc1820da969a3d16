// The k largest of each row, by a merge sort that drops whatever falls behind place k.
// A work-item sorts each run of RUN elements. Each later launch joins FAN neighbouring runs: an element's new place
// is its old one plus the elements of the other runs that go before it. WG is the work-group size.
<%namespace name="order" file="order.mako"/>
<%
key_type, key_dtype = ("long", "int64") if x.ctype == "long" else ("int", "int32")
spans = [RUN]
while spans[-1] < length:
    spans.append(spans[-1] * FAN)
# A level holds, for each row and run, the keys and the positions of the run's best elements.
runs, kept = [cdiv(length, span) for span in spans], [min(span, k) for span in spans]
room = max(rows * max(count * each for count, each in zip(runs, kept)), 1)
keys = [plan.scratch(f"keys{side}", room, key_dtype) for side in range(min(len(spans), 2))]
places = [plan.scratch(f"places{side}", room, "int32") for side in range(min(len(spans), 2))]
%>
${order.define(x.ctype)}

${kernel("sort_runs", x, keys[0], places[0], items=[rows * runs[0] * (k > 0)], local=[WG])} {
    const int run = get_global_id(0);
    if (run >= ${rows * runs[0]}) return;
    const int row = run / ${max(runs[0], 1)}, first = run % ${max(runs[0], 1)} * ${RUN};
    __global ${key_type} *keys = keys0 + run * ${kept[0]};
    __global int *places = places0 + run * ${kept[0]};
    for (int i = 0; i < min(${RUN}, ${length} - first); i++) {
        const ${key_type} key = order_of(${x.load(f"row * {length} + first + i")});
        if (i >= ${kept[0]} && key <= keys[${kept[0] - 1}]) continue;
        int at = min(i, ${kept[0] - 1});
        for (; at > 0 && keys[at - 1] < key; at--) {
            keys[at] = keys[at - 1];
            places[at] = places[at - 1];
        }
        keys[at] = key;
        places[at] = first + i;
    }
}

% for level, span in enumerate(spans[:-1] if k else []):
<% old, new = level % 2, 1 - level % 2 %>
${kernel(f"merge{level}", keys[old], places[old], keys[new], places[new], items=[rows * runs[level] * kept[level]], local=[min(max(WG, 16), device.max_work_group)])} {
    const int i = get_global_id(0);
    if (i >= ${rows * runs[level] * kept[level]}) return;
    const int row = i / ${runs[level] * kept[level]}, run = i / ${kept[level]} % ${runs[level]};
    int place = i % ${kept[level]};
    if (place >= ${length} - run * ${span}) return;
    const ${key_type} key = ${keys[old]}[i];
    for (int other = run - run % ${FAN}; other < min(run - run % ${FAN} + ${FAN}, ${runs[level]}) && place < ${k}; other++) {
        if (other == run) continue;
        __global const ${key_type} *theirs = ${keys[old]} + (row * ${runs[level]} + other) * ${kept[level]};
        int low = 0, high = min(${kept[level]}, ${length} - other * ${span});
        while (low < high) {
            const int middle = low + (high - low) / 2;
            if (theirs[middle] > key || (theirs[middle] == key && other < run)) low = middle + 1;
            else high = middle;
        }
        place += low;
    }
    if (place >= ${k}) return;
    const int to = (row * ${runs[level + 1]} + run / ${FAN}) * ${kept[level + 1]} + place;
    ${keys[new]}[to] = key;
    ${places[new]}[to] = ${places[old]}[i];
}
% endfor

<% best = places[(len(spans) - 1) % 2] %>
${kernel("read_best", x, best, y, indices, items=[y.size], local=[WG])} {
    const int i = get_global_id(0);
    if (i >= ${y.size}) return;
    ${y.store("i", x.load(f"i / {max(k, 1)} * {length} + {best}[i]"))};
    ${indices.store("i", f"{best}[i]")};
}
