// Channel shuffle: output channel c comes from group c % groups. One work-item an element; WG is the work-group size.
${kernel("shuffle_channels", x, y, items=[y.size], local=[WG])} {
    const int i = get_global_id(0);
    if (i >= ${y.size}) return;
    const int channel = i / ${inner} % ${C};
    const int source = channel % ${groups} * ${C // groups} + channel / ${groups};
    ${y.store("i", x.load(f"i + (source - channel) * {inner}"))};
}
