//! Builds the probe as a shared library, for `probe_file.rs` to embed.
//!
//! It takes a Cargo of its own: a library without `std` needs `panic = "abort"` and LTO, whatever
//! profile the rest is built with.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// glibc 2.34 moved these functions into libc, under new versions. A probe that asked for those would
/// stop any program with an older glibc from starting, as one in a container may have. Linking against
/// stand-ins for the old libraries leaves the references without a version, which every glibc accepts.
const MOVED: [(&str, &str, &[&str]); 2] = [
    ("libdl.so", "2", &["dladdr", "dladdr1", "dlclose", "dlerror", "dlopen", "dlvsym"]),
    ("libpthread.so", "0", &["pthread_attr_getstacksize", "pthread_key_create", "pthread_setspecific"]),
];

fn make_stand_ins(out: &Path) {
    for (library, version, functions) in MOVED {
        let source = out.join(library).with_extension("c");
        let text: String = functions.iter().map(|name| format!("void {name}(void) {{}}\n")).collect();
        std::fs::write(&source, text).expect("OUT_DIR is writable");
        let mut compiler = Command::new(env::var("RUSTC_LINKER").unwrap_or("cc".to_owned()));
        compiler.args(["-shared", "-fPIC", "-nostdlib", &format!("-Wl,-soname,{library}.{version}")]);
        let status = compiler.arg(source).arg("-o").arg(out.join(library)).status();
        assert!(
            status.is_ok_and(|status| status.success()),
            "building the probe needs a C compiler named `cc`"
        );
    }
}

/// It is linked against no library, so its references have no versions either.
fn build_annotations(out: &Path, target: &str) {
    let library = out.join("annotations.so");
    let mut rustc = Command::new(env::var("RUSTC").unwrap_or("rustc".to_owned()));
    rustc
        .args([
            "../openmp/src/lib.rs",
            "--edition=2024",
            "--crate-name=rankscope_openmp",
            "--crate-type=cdylib",
        ])
        .args([
            "--cfg",
            "feature=\"standalone\"",
            "--target",
            target,
            "-Copt-level=2",
            "-Cpanic=abort",
            "-Clto",
        ])
        .args(["-Cstrip=debuginfo", "-Cforce-unwind-tables=yes", "-Clink-arg=-Wl,-z,now,--build-id", "-o"])
        .arg(&library)
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    assert!(rustc.status().is_ok_and(|status| status.success()), "the OpenMP annotations did not build");
    println!("cargo::rustc-env=RANKSCOPE_ANNOTATIONS={}", library.display());
}

fn main() {
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"));
    let (out, target) = (PathBuf::from(variable("OUT_DIR")), variable("TARGET"));
    for input in ["../openmp", "../probe", "../record"] {
        println!("cargo::rerun-if-changed={input}");
    }
    build_annotations(&out, &target);
    make_stand_ins(&out);
    let mut cargo = Command::new(variable("CARGO"));
    cargo
        .args(["rustc", "--package", "rankscope-probe", "--features", "standalone", "--crate-type", "cdylib"])
        .args(["--profile", "probe", "--target", &target, "--target-dir"])
        .arg(out.join("target"))
        // Exceptions and thread cancellation unwind through the probe's frames. Its calls to its own
        // exports must not go to another library's, and nothing may be bound inside a signal handler.
        .args(["--", "-Cforce-unwind-tables=yes", "-Clink-arg=-Wl,-Bsymbolic,-z,now,-z,nodelete,--build-id"])
        .arg("-L")
        .arg(&out)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CARGO_ENCODED_RUSTFLAGS");
    assert!(cargo.status().is_ok_and(|status| status.success()), "the probe did not build");
    let library = out.join("target").join(target).join("probe/librankscope_probe.so");
    println!("cargo::rustc-env=RANKSCOPE_PROBE={}", library.display());
}
