//! Builds the probe as a shared library, for `probe_file.rs` to embed.
//!
//! It takes a Cargo of its own: a library without `std` needs `panic = "abort"` and LTO, whatever
//! profile the rest is built with.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"));
    let (out, target) = (PathBuf::from(variable("OUT_DIR")), variable("TARGET"));
    for input in ["../probe", "../record"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let mut cargo = Command::new(variable("CARGO"));
    cargo
        .args(["rustc", "--package", "rankscope-probe", "--features", "standalone", "--crate-type", "cdylib"])
        .args(["--profile", "probe", "--target", &target, "--target-dir"])
        .arg(out.join("target"))
        // Exceptions and thread cancellation unwind through the probe's frames. Its calls to its own
        // exports must not go to another library's, and nothing may be bound inside a signal handler.
        .args(["--", "-Cforce-unwind-tables=yes", "-Clink-arg=-Wl,-Bsymbolic,-z,now,-z,nodelete,--build-id"])
        // Before glibc 2.34, some of what the probe calls is in these.
        .arg("-Clink-arg=-Wl,--no-as-needed,-l:libdl.so.2,-l:libpthread.so.0")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CARGO_ENCODED_RUSTFLAGS");
    assert!(cargo.status().is_ok_and(|status| status.success()), "the probe did not build");
    let library = out.join("target").join(target).join("probe/librankscope_probe.so");
    println!("cargo::rustc-env=RANKSCOPE_PROBE={}", library.display());
}
