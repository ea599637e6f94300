//! `rankscope stacks`

/// Look into a running job, and leave it running
#[derive(clap::Args)]
pub struct Arguments {}

pub fn execute(_arguments: Arguments) -> crate::Outcome {
    Ok(0)
}
