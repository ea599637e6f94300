//! Reads what the probe has recorded of MPI.
