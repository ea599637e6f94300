//! Runs scripts on the private cluster of `scripts/test-cluster`, which shares the sandbox.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use super::{Run, Sandbox};

const UNAVAILABLE: i32 = 77;
const BROKEN: i32 = 125;

impl Sandbox {
    /// Runs a Bash script on the login node. `None` where there can be no cluster: the test is skipped.
    pub fn on_cluster(&self, options: &str, script: &str) -> Option<Run> {
        fs::set_permissions(self.path("."), Permissions::from_mode(0o777)).unwrap();
        self.write("on-cluster", script);
        let cluster = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/test-cluster");
        let binary = env!("CARGO_BIN_EXE_rankscope");
        let run = self.run(&format!("exec '{cluster}' --bin '{binary}' {options} bash on-cluster"));
        if run.status == UNAVAILABLE {
            // Not `eprintln`, which the harness hides in a test that passes.
            let _ = write!(std::io::stderr(), "SKIPPED, for want of a cluster: {}", run.stderr);
            return None;
        }
        assert_ne!(run.status, BROKEN, "{run}");
        Some(run)
    }
}
