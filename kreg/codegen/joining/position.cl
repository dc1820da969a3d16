// What a joined kernel's steps are told in place of their own launches' positions.
typedef struct { uint group[3], item[3], groups[3], items[3]; } position_t;

static inline __attribute__((always_inline)) position_t position_of(uint group, uint item, uint g0, uint g1, uint g2, uint i0, uint i1, uint i2) {
    const position_t position = {
        {g1 * g2 > 1 ? group % g0 : group, group / g0 % g1, g2 > 1 ? group / (g0 * g1) : 0},
        {item % i0, item / i0 % i1, item / (i0 * i1)},
        {g0, g1, g2},
        {i0, i1, i2},
    };
    return position;
}

// The joined kernel's own position, which the macros below hide.
static inline uint own_core(void) { return get_global_id(0); }

#define get_group_id(axis) ((size_t)kreg_position.group[axis])
#define get_local_id(axis) ((size_t)kreg_position.item[axis])
#define get_num_groups(axis) ((size_t)kreg_position.groups[axis])
#define get_local_size(axis) ((size_t)kreg_position.items[axis])
#define get_global_id(axis) (get_group_id(axis) * get_local_size(axis) + get_local_id(axis))
#define get_global_size(axis) (get_num_groups(axis) * get_local_size(axis))
