// One work-item for each frequency at each position. WG is the work-group size.
${kernel("rotary_tables", frequencies, cosines, sines, items=[cosines.size], local=[WG])} {
    const int i = get_global_id(0);
    if (i >= ${cosines.size}) return;
    const float angle = (float)(${start} + i / ${frequencies.size}) * ${frequencies.load(f"i % {frequencies.size}")};
    ${cosines.store("i", "cos(angle)")};
    ${sines.store("i", "sin(angle)")};
}
