//! The order in which CUDA counts blocks and threads: `x` varies fastest.

use rankscope_model::gpu::Dim;

/// A key to sort by.
pub fn order(Dim([x, y, z]): Dim) -> [u32; 3] {
    [z, y, x]
}

/// The number of an index within a grid or a block of that size.
pub fn position(Dim([x, y, z]): Dim, Dim([width, height, _]): Dim) -> u64 {
    let row = u64::from(z) * u64::from(height) + u64::from(y);
    row.saturating_mul(width.into()).saturating_add(x.into())
}
