"""What the PDE and particle halves both need."""

# glibc hands freed megabytes back to the system, so a loop over large temporaries pays a page fault for
# every page of each: a pairwise kernel ran ten times slower. Freeing one large block, which is never
# touched, raises glibc's threshold for that, and does nothing elsewhere.
bytes(31 * 2**20)
