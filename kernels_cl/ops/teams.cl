// Kernels in which a team of work-items shares each item, and a group holds `teams` teams.
// `base` is the group's first item. The grid covers them all, since barriers in a loop are slow to
// compile.

#define FOR_EACH_BASE(base, teams, items) const int base = get_group_id(0) * (teams);
