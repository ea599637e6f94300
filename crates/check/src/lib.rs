//! Checks a job's MPI calls against each other and against the standard.
