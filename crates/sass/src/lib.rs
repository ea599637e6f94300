//! GPU instructions: their listing, meaning and operands.
