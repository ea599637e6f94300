//! The options of `run` that concern GPUs.

use rankscope_cluster::GpuOptions;

#[derive(clap::Args)]
pub struct GpuArguments {}

impl GpuArguments {
    /// `check` is whether `--check gpu` was given.
    pub fn checked(self, _check: bool) -> Result<GpuOptions, Box<dyn std::error::Error>> {
        Ok(GpuOptions::default())
    }
}
