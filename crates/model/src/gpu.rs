//! What a GPU's dump shows.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GpuFault {}
