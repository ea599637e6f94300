//! Finds the ranks of a running job, and looks at them.
