${kernel("copy", x, y, items=[y.size])} { y[get_global_id(0)] = x[get_global_id(0)]; }
