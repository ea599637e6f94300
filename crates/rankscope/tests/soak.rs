//! A healthy job comes to no harm, whatever happens to us at whatever moment.
//!
//! The moments are seeded. `SOAK_ROUNDS=1000 scripts/test soak::` is the whole soak, and `SOAK_SEED` gives another.
//! `SOAK_OPTIONS` are used in every round instead of those that are drawn.

use std::fs;
use std::ops::Range;
use std::time::Duration;

use crate::support::{Sandbox, signal, wait_until};

fn rounds() -> Range<u64> {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = number("SOAK_SEED", 0);
    first..first + number("SOAK_ROUNDS", 12)
}

/// SplitMix64
struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) % limit
    }

    fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.below(choices.len() as u64) as usize]
    }

    fn pause(&mut self, most_ms: u64) {
        std::thread::sleep(Duration::from_micros(self.below(most_ms * 1000)));
    }
}

/// The processes that run in the sandbox's folder, with their names. All were started by this test.
fn processes(sandbox: &Sandbox) -> Vec<(i32, String)> {
    let folder = sandbox.path("").canonicalize().unwrap();
    let describe = |entry: fs::DirEntry| {
        fs::read_link(entry.path().join("cwd")).ok().filter(|cwd| *cwd == folder)?;
        let name = fs::read_to_string(entry.path().join("comm")).ok()?;
        Some((entry.file_name().to_str()?.parse().ok()?, name.trim().to_owned()))
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(describe).collect()
}

#[test]
fn a_healthy_job_keeps_its_result_when_our_processes_are_killed_or_frozen() {
    let sandbox = Sandbox::with(&["soak/healthy.c"]);
    sandbox.sh("mpicc.mpich -g healthy.c -o mpich && mpicc.openmpi -g healthy.c -o openmpi");
    let expected = sandbox.sh("mpirun.mpich -n 2 ./mpich");
    let trace = format!("--trace-at 'healthy.c:{},i if i == 7'", sandbox.line_of("healthy.c", "@fill"));
    let mut struck = 0;
    for round in rounds() {
        let mut dice = Dice(round);
        let mpi = *dice.pick(&["mpich", "mpich", "mpich", "openmpi"]);
        let options = *dice.pick(&["", "", "--hang-after 60", "--check mpi", "--check memory", &trace]);
        let options = &std::env::var("SOAK_OPTIONS").unwrap_or(options.to_owned());
        let is_outer = dice.below(2) == 0;
        let line = match is_outer {
            true => format!("exec rankscope run {options} -- mpirun.{mpi} -n 2 ./{mpi}"),
            false => format!("exec mpirun.{mpi} -n 2 rankscope run {options} ./{mpi}"),
        };
        let job = sandbox.start(&line);
        // Before its agent is there, `rankscope` is still the process that is to become the job.
        let agents = || processes(&sandbox).into_iter().filter(|(_, name)| name.starts_with("rankscope-"));
        wait_until("an agent", || {
            (agents().next().is_some() || !sandbox.read("stdout").is_empty()).then_some(())
        });
        dice.pause(if mpi == "mpich" { 250 } else { 550 });
        let has_launched = processes(&sandbox).iter().any(|(_, name)| name == mpi);
        let blow = *dice.pick(&[libc::SIGKILL, libc::SIGKILL, libc::SIGSTOP]);
        let hits_waiter = is_outer && has_launched && blow == libc::SIGKILL && dice.below(3) == 0;
        for (agent, _) in agents() {
            // SAFETY: no pointers. The agent may just have ended.
            struck += u64::from(unsafe { libc::kill(agent, blow) } == 0);
        }
        if hits_waiter {
            signal(job.pid(), blow);
        }
        let run = job.finish();
        let context = format!("round {round}, signal {blow}: {run}");
        wait_until(&format!("the end of all in {context}"), || processes(&sandbox).is_empty().then_some(()));
        assert_eq!(sandbox.read("stdout"), expected, "{context}");
        assert!(hits_waiter || run.status == 0, "{context}");
    }
    println!("{struck} agents were struck");
    assert!(struck > 0);
}

#[test]
fn a_program_that_churns_threads_and_children_is_none_the_worse_for_attaches() {
    let (program, debugger) = (Sandbox::with(&["soak/churn.c"]), Sandbox::with(&[]));
    program.sh("gcc -g -pthread churn.c -o churn");
    let job = program.start("exec ./churn");
    let (pid, line) = (job.pid(), program.line_of("churn.c", "@square"));
    let scripts = [
        "backtrace".to_owned(),
        format!("break {line}; continue; continue; next; continue &"),
        "break square if n < 0; continue &; wait 0.03".to_owned(),
        "break -pending cbrt; continue; finish; continue &; wait 0.01".to_owned(),
        "watch total; continue; stepi; continue &".to_owned(),
        "tbreak compute; continue; call square(5); step; step; step &".to_owned(),
        "break execve if 0; tbreak await; continue; finish; next; next; next &".to_owned(),
    ];
    let beats = || fs::metadata(program.path("beats")).map_or(0, |it| it.len());
    wait_until("the program", || (beats() > 0).then_some(()));
    for round in rounds() {
        let mut dice = Dice(round);
        let script = dice.pick(&scripts).replace(&format!("break {line}"), &format!("break churn.c:{line}"));
        debugger.write("commands", &script.replace("; ", "\n"));
        let attach = format!("exec rankscope debug --batch commands --attach {pid}");
        let context = match dice.below(5) {
            0 => debugger.sh(&format!("rankscope stacks {pid}")),
            1 => {
                let prompt = debugger.start(&attach);
                dice.pause(200);
                signal(prompt.pid(), libc::SIGKILL);
                prompt.finish().to_string()
            }
            _ => debugger.sh(&attach),
        };
        let context = format!("round {round}, `{script}`:\n{context}");
        wait_until(&format!("the agent's end after {context}"), || {
            processes(&debugger).is_empty().then_some(())
        });
        let before = beats();
        let has_gone_on = || beats() > before + 1 || processes(&program).is_empty();
        wait_until(&format!("progress after {context}"), || has_gone_on().then_some(()));
        assert!(beats() > before, "{context}\n{}", job.finish());
    }
    program.write("stop", "");
    let run = job.finish();
    assert_eq!((run.status, run.stdout.as_str()), (0, "right\n"), "{run}");
}

#[test]
fn a_full_disk_loses_only_the_report_file() {
    let sandbox = Sandbox::with(&["soak/healthy.c"]);
    sandbox.write("crash.c", "int main(void) {\n  return *(volatile int *)0;\n}\n");
    sandbox.sh("mpicc.mpich -g healthy.c -o healthy && gcc -g crash.c -o crash && mkdir full");
    if sandbox.run("unshare --user --map-root-user --mount true").status != 0 {
        return eprintln!("skipped: no namespaces here");
    }
    let on_full_disk = |launch: &str| {
        sandbox.run(&format!(
            "unshare --user --map-root-user --mount sh -c 'mount -t tmpfs -o size=16k tmpfs full && cd full && \
             {{ cat /dev/zero >filler 2>/dev/null; rankscope run -o report.json -o report.html -- {launch}; status=$?; ls -A; exit $status; }}'"
        ))
    };
    let healthy = on_full_disk("mpirun.mpich -n 2 ../healthy");
    assert_eq!((healthy.status, healthy.stdout.as_str()), (0, "sum 75640\nfiller\n"), "{healthy}");
    let crashed = on_full_disk("../crash");
    assert_eq!((crashed.status, crashed.stdout.as_str()), (139, "filler\n"), "{crashed}");
    assert!(crashed.stderr.contains("crash.c:2") && crashed.stderr.contains("No space left"), "{crashed}");
}
