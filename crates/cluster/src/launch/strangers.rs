//! Keeps other nodes from loading a library of another user's in place of the probe.
//!
//! A launcher passes the probe's path on. Below `/tmp`, anybody may have made that path on another node.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{env, fs};

use rankscope_record::program::is_shell;

use crate::environment::on_path;
use crate::venue;

const LONGEST_SCRIPT: u64 = 256 << 10;
/// As `statfs` numbers NFS, Lustre, GPFS, BeeGFS, Ceph and PanFS.
const SHARED: [u32; 6] = [0x6969, 0x0bd0_0bd0, 0x4750_4653, 0x1983_0326, 0x00c3_6400, 0xaad7_aaea];

/// Whether, on another node, the probe's folder may be anybody's.
pub fn may_have_made(probe: &Path) -> bool {
    let Some(folder) = probe.parent() else { return false };
    let is_public = |it: &Path| it.metadata().is_ok_and(|it| it.mode() & 0o002 != 0);
    let is_shared = || rustix::fs::statfs(folder).is_ok_and(|it| SHARED.contains(&(it.f_type as u32)));
    // A folder further down that the user has named is taken to be shared, on their word.
    if env::var_os("RANKSCOPE_CACHE").is_some_and(|it| it == folder) {
        return ["/tmp", "/var/tmp", "/dev/shm"].iter().any(|it| folder.parent() == Some(Path::new(it)));
    }
    folder.ancestors().any(is_public) && !is_shared()
}

/// Those that PBS or LSF has given the job.
fn scheduled_hosts() -> HashSet<String> {
    let of_pbs = env::var_os("PBS_NODEFILE").and_then(|path| fs::read_to_string(path).ok());
    let (of_pbs, of_lsf) = (of_pbs.unwrap_or_default(), env::var("LSB_MCPU_HOSTS").unwrap_or_default());
    // LSF puts a count after each.
    of_pbs.split_whitespace().chain(of_lsf.split_whitespace().step_by(2)).map(str::to_owned).collect()
}

/// The launch line, and then the shell scripts that it names.
fn text_of(command: &[OsString]) -> String {
    let has_shell = command.iter().any(|word| is_shell(word.as_bytes()));
    let script = |(index, word): (usize, &OsString)| {
        let (path, mut bytes) = (if index == 0 { on_path(word)? } else { word.into() }, Vec::new());
        rankscope_inspect::elf::open_regular(&path)
            .ok()?
            .take(LONGEST_SCRIPT)
            .read_to_end(&mut bytes)
            .ok()?;
        let mut first_line = bytes.split(|&byte| byte == b'\n').next()?.split(|&byte| byte == b' ');
        let is_script = if bytes.starts_with(b"#!") { first_line.any(is_shell) } else { has_shell };
        (is_script && !bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned())
    };
    let line = command.join(" ".as_ref()).to_string_lossy().into_owned();
    let texts = [line].into_iter().chain(command.iter().enumerate().filter_map(script));
    texts.collect::<Vec<_>>().join("\n").replace("\\\n", " ")
}

fn goes_out(line: &str) -> bool {
    let words = || line.split(|it: char| it.is_whitespace() || ";&|()`'\"".contains(it));
    let has = |names: &[&str]| {
        words().filter_map(|word| Path::new(word).file_stem()?.to_str()).any(|it| names.contains(&it))
    };
    // In an allocation, `mpirun` needs no list of hosts.
    let has_hosts = || {
        has(&["-host", "-hosts", "-f", "-hostfile", "-machinefile"])
            || env::var_os("HYDRA_HOST_FILE").is_some()
            || venue::has_several_nodes().is_some()
    };
    has(&["srun"]) || (has(&["mpirun", "mpiexec"]) && has_hosts())
}

/// Whether `command` would have other nodes load the probe from such a folder.
pub fn may_replace(probe: &Path, command: &[OsString]) -> bool {
    let is_spread = || {
        venue::has_several_nodes() == Some(true)
            || scheduled_hosts().len() > 1
            || text_of(command).lines().any(|line| !line.trim_start().starts_with('#') && goes_out(line))
    };
    may_have_made(probe) && !venue::has_only_this_node() && is_spread()
}
