//! `rankscope dap`: the debugger for editors.

use rankscope_console::Debugger;
use rankscope_dap::Target;

use super::debuggee::Debuggee;
use crate::Outcome;

/// Speak the Debug Adapter Protocol on standard input and output; editors start this
#[derive(clap::Args)]
pub struct Arguments {}

fn open(target: &Target, launches: bool) -> Result<Debugger, String> {
    let near = |paths: &[std::path::PathBuf]| {
        let absolute = |path| super::absolute(target.cwd.clone().unwrap_or_default().join(path));
        paths.iter().map(absolute).collect::<Result<Vec<_>, _>>().map_err(|error| error.to_string())
    };
    let mut debuggee = Debuggee {
        my_code: near(&target.my_code)?,
        debug_dir: near(&target.debug_dir)?,
        keeps_stdout: true,
        ..Debuggee::default()
    };
    if launches {
        let program = target.program.as_ref().ok_or("`launch` needs a `program`")?;
        debuggee.command =
            target.launcher.iter().chain([program]).chain(&target.args).map(Into::into).collect();
        debuggee.environment = target.env.clone().into_iter().collect();
        (debuggee.folder, debuggee.input) = (target.cwd.clone(), near(target.input.as_slice())?.pop());
    } else {
        let pid = |text: &String| text.trim().parse().map_err(|_| format!("`{text}` is not a process id"));
        debuggee.attach = target.pid.as_ref().map(pid).transpose()?;
        debuggee.job = target.job.as_deref().map(str::parse).transpose()?;
        debuggee.core = near(&target.cores)?;
        if debuggee.attach.is_none() && debuggee.job.is_none() && debuggee.core.is_empty() {
            return Err("`attach` needs a `pid`, a `job` or `cores`".to_owned());
        }
    }
    super::debug::open(&debuggee).map_err(|error| error.to_string())
}

pub fn execute() -> Outcome {
    rankscope_dap::serve(std::io::BufReader::new(std::io::stdin()), std::io::stdout(), open)?;
    Ok(0)
}
