//! Our unwinder finds the same frames as GDB in running, optimised programs from Debian.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rankscope_control::Pid;
use rankscope_control::follow::Tracer;
use rankscope_control::procfs::Activity;
use rankscope_inspect::{Context, unwind};

/// Prints the address of every frame that is really on the stack.
const GDB_SCRIPT: &str = "
set backtrace past-main on
python
frame = gdb.newest_frame()
while frame:
    if frame.type() not in (gdb.INLINE_FRAME, gdb.TAILCALL_FRAME):
        print('frame', frame.pc())
    frame = frame.older()
end
";

struct Waiting(Child);

impl Drop for Waiting {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// The program must print a line, and then read its input.
fn compare(program: &str, script: &str, fewest_frames: usize) {
    let mut command = Command::new(program);
    command.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped());
    // SAFETY: `prctl` may be called after `fork`. GDB is no ancestor, which Yama would mind.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(&mut command, || {
            Ok(_ = libc::prctl(libc::PR_SET_PTRACER, -1_i64))
        })
    };
    let mut child = Waiting(command.spawn().unwrap());
    BufReader::new(child.0.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    let pid = Pid(child.0.id() as i32);
    while !(matches!(pid.activity(), Some(Activity::Blocked(_)))
        && pid.read("syscall").unwrap().starts_with("0 0x0 "))
    {
        std::thread::yield_now();
    }

    let mut tracer = Tracer::default();
    let stopped = tracer.stop(&[pid], Duration::from_secs(60));
    let backtrace =
        unwind::unwind(&pid.target(&Context::new(&[], &[])).unwrap(), stopped.state(pid).unwrap().registers);
    drop(stopped);
    let ours: Vec<u64> = backtrace.frames.iter().map(|frame| frame.registers.pc()).collect();

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, GDB_SCRIPT).unwrap();
    let output = Command::new("gdb")
        .args(["-nx", "-batch", "-p", &pid.0.to_string(), "-x"])
        .arg(file.path())
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    let theirs: Vec<u64> =
        text.lines().filter_map(|line| line.strip_prefix("frame ")?.parse().ok()).collect();
    assert_eq!(ours, theirs);
    assert!(
        ours.len() >= fewest_frames && backtrace.frames.iter().all(|frame| !frame.guessed),
        "{}",
        ours.len()
    );
}

#[test]
fn cpython_below_callbacks_from_c() {
    let script = "import functools, json, os, re
def wait(_): print(flush=True); os.read(0, 1)
def parse(_): json.loads('[[{}]]', object_hook=wait)
sorted([1], key=lambda _: functools.reduce(lambda a, b: re.sub('a', parse, 'a'), [1, 2]))";
    compare("/usr/bin/python3", script, 25);
}

#[test]
fn stripped_bash_in_nested_commands() {
    compare(
        "/bin/bash",
        "f() { for i in 1; do if true; then eval 'echo; read line'; fi; done; }; case x in x) f;; esac; true",
        15,
    );
}
