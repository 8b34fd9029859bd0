"""One node given its parents: a table, a Gaussian or a kernel density."""
