//! The options of `run` that concern GPUs.

use std::path::PathBuf;

use rankscope_cluster::GpuOptions;

#[derive(clap::Args)]
pub struct GpuArguments {
    /// Let the program handle a kernel's fault itself; by default the driver writes a dump and aborts
    #[arg(long)]
    no_gpu_dump: bool,

    /// Log GPU launches, copies and allocations, to standard error or to the end of FILE
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true, value_parser = super::checked(super::absolute))]
    trace_gpu: Option<Option<PathBuf>>,

    #[command(flatten)]
    check: super::gpu_check::CheckArguments,
}

impl GpuArguments {
    /// `check` is whether `--check gpu` was given.
    pub fn checked(self, check: bool) -> Result<GpuOptions, Box<dyn std::error::Error>> {
        if check && self.trace_gpu.is_some() {
            return Err(
                "--trace-gpu cannot follow a program under --check gpu\nhelp: use them in two runs".into()
            );
        }
        if let Some(Some(file)) = &self.trace_gpu {
            let opened = std::fs::File::options().append(true).create(true).open(file);
            opened.map_err(|error| {
                format!("cannot write the log of --trace-gpu to {}: {error}", file.display())
            })?;
        }
        Ok(GpuOptions {
            sanitizer: self.check.checked(check)?,
            no_dump: self.no_gpu_dump,
            watches_for_hangs: false,
            log: self.trace_gpu,
        })
    }
}
