//! Reads GPU dumps.
