//! The options of `--check gpu`.

use std::error::Error;

use clap::ValueEnum;
use rankscope_cluster::sanitizer::Sanitizer;

#[derive(clap::Args)]
pub struct CheckArguments {
    /// What --check gpu looks for [default: memcheck]
    #[arg(long, value_name = "TOOL")]
    gpu_tool: Option<Tool>,

    /// Pass an option to compute-sanitizer, as in --gpu-tool-option=--launch-count=10; may be repeated
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    gpu_tool_option: Vec<String>,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Tool {
    /// Accesses outside any allocation, and misaligned ones
    #[default]
    Memcheck,
    /// Races in shared memory
    Racecheck,
    /// Reads of global memory that nothing has written
    Initcheck,
    /// Misused barriers and masks
    Synccheck,
}

impl CheckArguments {
    /// `check` is whether `--check gpu` was given.
    pub fn checked(self, check: bool) -> Result<Option<Sanitizer>, Box<dyn Error>> {
        if !check && (self.gpu_tool.is_some() || !self.gpu_tool_option.is_empty()) {
            return Err(
                "--gpu-tool and --gpu-tool-option belong to --check gpu\nhelp: add that option".into()
            );
        }
        let tool = self.gpu_tool.unwrap_or_default().to_possible_value().filter(|_| check);
        Ok(tool.map(|tool| Sanitizer::find(tool.get_name(), &self.gpu_tool_option)).transpose()?)
    }
}
