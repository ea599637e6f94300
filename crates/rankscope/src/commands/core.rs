//! `rankscope core`

/// Give a verdict from core files
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    verdict: super::VerdictOptions,
}

pub fn execute(_: Arguments) -> crate::Outcome {
    Err("reading cores is not part of this build".into())
}
