//! Whether the kernel leaves a core for `rankscope core`.

use std::time::Duration;
use std::{env, fs};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::trial::{self, Scratch};
use super::{Answer, Grade, kernel_setting};

const OWN_CORES: &str = "`rankscope run --save-cores` writes small cores whatever the kernel does";

/// The limit that `doctor` was started with. A trial's own is 0.
fn allows_cores() -> bool {
    let parent = rankscope_control::Pid(std::os::unix::process::parent_id() as i32);
    parent.soft_limit("Max core file size") != Some(0)
}

fn leaves_core(most: Option<u64>) -> std::io::Result<bool> {
    let scratch = Scratch::inside(&std::path::absolute(env::temp_dir())?, |_| Ok(()))?;
    env::set_current_dir(&scratch.path)?;
    let _ = trial::apart::<()>(Duration::from_secs(20), || {
        let _ = setrlimit(Resource::Core, Rlimit { current: most, maximum: most });
        std::process::abort()
    });
    let is_core =
        |entry: fs::DirEntry| fs::read(entry.path()).is_ok_and(|bytes| bytes.starts_with(b"\x7fELF"));
    Ok(fs::read_dir(&scratch.path)?.flatten().any(is_core))
}

pub fn cores() -> Answer {
    let most = getrlimit(Resource::Core).maximum;
    if most == Some(0) {
        return Grade::Limited
            .because("the kernel writes no cores, because the hard limit on their size is 0")
            .fix(OWN_CORES)
            .ask("Please raise the hard limit on core files for jobs (ulimit -Hc).");
    }
    // A trial would leave a core where we cannot remove it.
    let pattern = kernel_setting("core_pattern").unwrap_or_default();
    if pattern.contains(['/', '|', '@']) {
        let answer = Grade::Untried.because(format!("kernel.core_pattern sends cores to `{pattern}`"));
        let export = "fix: `coredumpctl dump --output core PID` gives the file for `rankscope core`";
        return answer.and(pattern.contains("systemd-coredump").then(|| export.to_owned())).fix(OWN_CORES);
    }
    match leaves_core(most) {
        Ok(true) if allows_cores() => Grade::Ok.because(format!("a crash leaves `{pattern}` in its working folder")),
        Ok(true) => Grade::Limited
            .because("a crash leaves a core only once the limit on its size is raised from 0")
            .fix("put `ulimit -c hard` in the job script")
            .fix(OWN_CORES),
        Ok(false) => Grade::Limited
            .because("a crash left no core, even with the limit on its size raised")
            .fix(OWN_CORES)
            .ask("My programs leave no core files. Please check kernel.core_pattern and the limit on their size."),
        Err(error) => Grade::Untried
            .because(format!("there is no folder in which to try: {error}"))
            .fix("set TMPDIR to a folder of yours"),
    }
}
