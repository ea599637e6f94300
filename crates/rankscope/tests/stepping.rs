//! Run control: steps beside GDB's, breakpoints under threads and signals, and other debuggers as guests.

use crate::support::{Sandbox, wait_until};
use serde_json::Value;

/// What a batch of commands has said.
struct Transcript {
    answers: Vec<Value>,
    output: Vec<String>,
}

fn debug(sandbox: &Sandbox, commands: &str, launch: &str) -> Transcript {
    sandbox.write("commands", &commands.replace("; ", "\n"));
    let run = sandbox.run(&format!("exec rankscope debug --json --batch commands -- {launch}"));
    let lines = run.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let (events, answers): (Vec<_>, Vec<_>) = lines.partition(|line| line.get("event").is_some());
    let printed = events.iter().filter(|it| it["event"]["kind"] == "output");
    let mut output: Vec<String> =
        printed.map(|it| it["event"]["text"].as_str().unwrap().to_owned()).collect();
    output.extend(run.stderr.lines().map(str::to_owned));
    Transcript { answers, output }
}

impl Transcript {
    fn items(&self, kind: &str) -> Vec<&Value> {
        let all = self.answers.iter().flat_map(|answer| answer["items"].as_array().unwrap());
        all.filter(|item| item["kind"] == kind).collect()
    }

    fn stops(&self) -> Vec<&Value> {
        let groups = self.items("states").into_iter().flat_map(|item| item["groups"].as_array().unwrap());
        groups.filter(|group| group["state"] == "stopped").collect()
    }

    fn lines(&self) -> Vec<u32> {
        self.stops().iter().map(|stop| stop["location"]["line"].as_u64().unwrap_or(0) as u32).collect()
    }

    fn values(&self) -> Vec<&str> {
        self.items("values").iter().map(|item| item["groups"][0]["value"].as_str().unwrap()).collect()
    }

    #[track_caller]
    fn has_printed(&self, line: &str) {
        assert!(self.output.iter().any(|it| it == line), "{:?}\n{:#?}", self.output, self.answers);
    }
}

/// The lines that GDB visits, until the program ends or GDB loses it.
fn lines_of_gdb(sandbox: &Sandbox, program: &str, motion: &str) -> Vec<u32> {
    let script = format!(
        "set debug-file-directory /nonexistent\nfile {program}\nstart\npython\n\
         while gdb.selected_frame().find_sal().symtab:\n  gdb.execute('{motion}')\n  print('AT', gdb.selected_frame().find_sal().line)\nend\n"
    );
    sandbox.write("script.gdb", &script);
    let said = sandbox.run("gdb -nx -batch -x script.gdb").stdout;
    said.lines().filter_map(|line| line.strip_prefix("AT ")?.parse().ok()).filter(|&line| line != 0).collect()
}

/// The lines of GDB's that we leave out, if ours are otherwise the same as far as GDB gets.
fn left_out(theirs: &[u32], ours: &[u32]) -> Vec<u32> {
    let mut ours = ours.iter().peekable();
    theirs.iter().copied().filter(|line| ours.next_if_eq(&line).is_none()).collect()
}

/// Each difference is one of those that docs/debug.md explains.
fn compare_with_gdb(source: &str, compilers: &[&str]) {
    let sandbox = Sandbox::with(&[&format!("stepping/{source}")]);
    let text = sandbox.read(source);
    let line = |number: u32| text.lines().nth(number as usize - 1).unwrap();
    for (compiler, level) in compilers.iter().flat_map(|compiler| [(compiler, 0), (compiler, 2)]) {
        sandbox.sh(&format!("{compiler} -g -O{level} {source} -o program"));
        for motion in ["next", "step"] {
            let theirs = lines_of_gdb(&sandbox, "program", motion);
            let commands = "start; ".to_owned() + &format!("{motion}; ").repeat(200);
            let ours = debug(&sandbox, &commands, "./program").lines().split_off(1);
            let context = format!("{compiler} -O{level} {motion}\nGDB  {theirs:?}\nours {ours:?}");
            let is_explained = |&missing: &u32| {
                let is_heading = line(missing).contains("noinline");
                level == 2 && motion == "step" && (is_heading || line(missing).contains("+= clamp("))
            };
            assert!(theirs.len() >= 5 && left_out(&theirs, &ours).iter().all(is_explained), "{context}");
            // GDB lets the program run to its end at a `longjmp` or a `throw`; we go on stepping.
            assert!(ours.iter().rev().take(4).any(|&it| line(it).contains("print")), "{context}");
        }
    }
}

#[test]
fn steps_through_c_visit_the_lines_that_gdb_visits() {
    compare_with_gdb("flow.c", &["gcc", "clang"]);
}

#[test]
fn steps_through_cpp_visit_the_lines_that_gdb_visits() {
    compare_with_gdb("objects.cpp", &["g++", "clang++"]);
}

#[test]
fn steps_through_fortran_visit_the_lines_that_gdb_visits() {
    compare_with_gdb("arrays.f90", &["gfortran"]);
}

#[test]
fn finish_until_and_advance_keep_to_their_frame_in_a_recursion() {
    let sandbox = Sandbox::with(&["stepping/flow.c"]);
    sandbox.sh("gcc -g flow.c -o program");
    let commands = "start; next; next; next; until; until; tbreak factorial if n == 1; continue; up; finish; print n; \
                    finish; advance give_up; next; next";
    let said = debug(&sandbox, commands, "./program");
    assert_eq!(said.lines(), [53, 54, 55, 56, 54, 58, 12, 14, 58, 41, 42, 67]);
    let returned: Vec<_> = said.stops().iter().filter_map(|stop| stop["value"].as_str()).collect();
    assert_eq!((returned, said.values()), (vec!["2", "6"], vec!["3"]));
}

#[test]
fn each_level_of_a_deep_recursion_is_a_frame() {
    let sandbox = Sandbox::with(&["stepping/deep.c"]);
    sandbox.sh("gcc -g deep.c -o deep");
    let bottom = sandbox.line_of("deep.c", "@bottom");
    let commands =
        format!("break {bottom}; run; frame 30; print n; finish; print n; continue; frame 256; finish");
    let said = debug(&sandbox, &commands, "./deep");
    assert_eq!((said.values(), &said.stops()[1]["value"]), (vec!["30", "31"], &"30".into()));
    assert!(said.items("error")[0]["text"].as_str().unwrap().contains("folded"), "{:?}", said.answers.last());
    let run = sandbox.rankscope(&format!("--break-at deep.c:{bottom} ./deep"));
    assert_eq!(Vec::from_iter(run.report().trace.visits.iter().map(|it| it.frames.len())), [3, 3], "{run}");
}

#[test]
fn steps_go_through_an_openmp_region_and_its_barrier() {
    let sandbox = Sandbox::with(&["stepping/region.c"]);
    let marks = ["@first", "@mark", "@read", "@after"].map(|it| sandbox.line_of("region.c", it));
    for compiler in ["gcc", "clang"] {
        sandbox.sh(&format!("{compiler} -g -fopenmp region.c -o program"));
        let marked =
            |said: &Transcript| said.lines().into_iter().filter(|it| marks.contains(it)).collect::<Vec<_>>();
        let said = debug(&sandbox, &("start; ".to_owned() + &"next; ".repeat(14)), "./program");
        assert_eq!(marked(&said), marks, "{compiler}");
        said.has_printed("total 6");
        // A worker's step ends in the thread that started the region.
        let said = debug(
            &sandbox,
            &format!("tbreak {} if me == 2; run; {}", marks[1], "next; ".repeat(9)),
            "./program",
        );
        assert_eq!(marked(&said), marks[1..], "{compiler}");
        assert_ne!(said.stops()[0]["thread"], 1);
        assert_eq!(said.stops().last().unwrap()["thread"], 1);
        for me in [0, 2] {
            let commands = format!("tbreak {} if me == {me}; run; until {}", marks[1], marks[3]);
            assert_eq!(debug(&sandbox, &commands, "./program").lines(), [marks[1], marks[3]], "{compiler}");
        }
    }
}

#[test]
fn a_step_in_an_optimised_region_stays_out_of_headers() {
    let sandbox = Sandbox::with(&["stepping/owners.cpp"]);
    sandbox.sh("g++ -g -O2 -fopenmp owners.cpp -o program");
    let [weigh, mass, after] = ["@weigh", "@mass", "@after"].map(|it| sandbox.line_of("owners.cpp", it));
    let said = debug(&sandbox, &format!("tbreak {weigh}; run; step; until {after}"), "./program");
    assert_eq!(said.lines(), [weigh, mass, after]);
}

fn team() -> (Sandbox, u32) {
    let sandbox = Sandbox::with(&["stepping/team.c"]);
    sandbox.sh("gcc -g -pthread team.c -o team");
    let pass = sandbox.line_of("team.c", "@pass");
    (sandbox, pass)
}

#[test]
fn eight_threads_lose_no_hit_and_count_none_twice() {
    let (sandbox, pass) = team();
    let hits = |said: &Transcript| said.items("breakpoints")[0]["breakpoints"][0]["hits"][0]["value"].clone();
    let done = sandbox.line_of("team.c", "@done");
    let commands = format!("break {pass}; ignore 1 1000000; break {done}; run; info breakpoints; continue");
    let said = debug(&sandbox, &commands, "./team");
    assert_eq!(hits(&said), 100_000);
    said.has_printed("right");
    // Threads that come to a breakpoint together each get their own stop.
    let said = debug(&sandbox, &format!("break {pass}; run; {}", "continue; ".repeat(80)), "./team 10");
    assert_eq!(said.lines(), [pass; 80]);
    said.has_printed("right");
}

#[test]
fn a_detach_at_any_point_leaves_the_result_right() {
    let (sandbox, pass) = team();
    let endings = [
        "continue; next",
        "continue; stepi; stepi",
        "continue; watch sums[3]; continue; continue &",
        "condition 1 i < 0; break weigh if i < 0; continue &; wait 0.05",
        "continue; call weigh(3); next &",
    ];
    for ending in endings {
        debug(&sandbox, &format!("break {pass}; run; {ending}; detach"), "./team 2000000")
            .has_printed("right");
    }
}

#[test]
fn the_job_outlives_an_agent_that_is_killed_among_its_breakpoints() {
    let (sandbox, pass) = team();
    for round in 0..5 {
        let job = sandbox
            .start(&format!("exec rankscope run --trace-at 'team.c:{pass},i if i < 0' -- ./team 3000000"));
        let agent = sandbox.agent();
        let switches = || {
            let status = std::fs::read_to_string(format!("/proc/{agent}/io")).ok()?;
            status.lines().find_map(|line| line.strip_prefix("syscw: ")?.parse::<u64>().ok())
        };
        wait_until("the tracepoint", || switches().filter(|&count| count > 4));
        std::thread::sleep(std::time::Duration::from_millis(100 + 7 * round));
        crate::support::signal(agent, libc::SIGKILL);
        let run = job.finish();
        assert_eq!((run.status, run.stdout.as_str()), (0, "right\n"), "{run}");
    }
}

fn odds() -> Sandbox {
    let sandbox = Sandbox::with(&["stepping/odds.cpp", "stepping/plugin.c"]);
    sandbox.sh("g++ -g -pthread odds.cpp -o odds && gcc -g -shared -fPIC plugin.c -o plugin.so");
    sandbox
}

const ODDS_RESULT: &str = "7 3 249 1";

#[test]
fn breakpoints_watchpoints_and_calls_get_along_with_children_threads_and_libraries() {
    let sandbox = odds();
    let at = |marker| sandbox.line_of("odds.cpp", marker);
    let commands = format!(
        "start; next; next; step; tbreak {}; continue; next; break shared; continue; delete; call blend(3, 2); \
         awatch counter; continue; continue; delete; tbreak {}; continue; watch local; continue; continue; \
         set breakpoint pending on; break plugin; continue; catch throw; continue; continue",
        at("@raise"),
        at("@scoped"),
    );
    let said = debug(&sandbox, &commands, "./odds ./plugin.so");
    let stops: Vec<(&str, u32)> =
        said.stops().iter().map(|it| it["reason"].as_str().unwrap()).zip(said.lines()).collect();
    let expected = [
        ("breakpoint", at("@long")),
        ("step", at("@vector")),
        ("step", at("@sort")),
        ("step", at("@compare")),
        ("breakpoint", at("@raise")),
        ("step", at("@raised")),
        ("breakpoint", at("@shared")),
        ("watchpoint", at("@write") + 1),
        ("watchpoint", at("@read")),
        ("breakpoint", at("@scoped")),
        ("watchpoint", at("@scoped") + 1),
        ("out-of-scope", at("@read")),
        ("breakpoint", sandbox.line_of("plugin.c", "@plugin")),
        ("breakpoint", at("@throw")),
    ];
    assert_eq!(stops, expected, "{:#?}", said.answers.last());
    assert_eq!((&said.stops()[7]["thread"], &said.stops()[7]["value"]), (&2.into(), &"41".into()));
    assert_eq!(said.values(), ["3.5"]);
    said.has_printed(ODDS_RESULT);
    debug(&sandbox, "start; next; call crash(0); continue", "./odds ./plugin.so").has_printed(ODDS_RESULT);
}

#[test]
fn a_call_loses_no_signal_and_no_handler() {
    let sandbox = Sandbox::with(&["stepping/masks.c"]);
    sandbox.sh("gcc -g masks.c -o masks");
    let said = |commands: &str| {
        debug(&sandbox, &format!("handle SIGSEGV nostop noprint pass; {commands}; continue"), "./masks")
    };
    let blocked = sandbox.line_of("masks.c", "@blocked");
    said(&format!("break {blocked}; run; call twice(2); continue")).has_printed("1 7 1 0");
    said("run; set timeout 0.1; call linger(); interrupt; set timeout off").has_printed("1 7 1 0");
    said("handle SIGALRM stop; run; call await_alarm()").has_printed("1 7 1 1");
}

/// Lends the rank at `flow.c`'s first call of `factorial`, runs `guest` with the line that the prompt
/// suggests for it, and gives what the guest and the prompt have said.
fn lend(name: &str, port: &str, guest: impl Fn(&str) -> String) -> (String, String) {
    let (host, other) = (Sandbox::with(&["stepping/flow.c"]), Sandbox::with(&[]));
    host.sh("gcc -g flow.c -o program");
    let job = host.start(&format!(
        "exec rankscope debug -batch -ex 'tbreak factorial' -ex 'break last_call' -ex run -ex up -ex 'gdb 0 {port}' \
         -ex 'print n' -ex continue -ex continue -- ./program"
    ));
    let line = wait_until("the address", || {
        let said = host.read("stdout");
        said.lines().map(str::trim).find(|line| line.starts_with(name)).map(str::to_owned)
    });
    let run = other.run(&guest(&line));
    (run.to_string(), job.finish().to_string())
}

#[test]
fn gdb_steps_a_rank_backwards_and_gives_it_back() {
    let (gdb, prompt) = lend("gdb", "", |line| {
        let commands = [
            "record",
            "next",
            "next",
            "print below",
            "reverse-step",
            "reverse-step",
            "print n",
            "reverse-continue",
            "record stop",
            "break factorial if n == 1",
            "continue",
            "backtrace",
            "watch sink",
            "continue",
            "delete",
            "print factorial(4)",
            "set var n = 20",
            "detach",
        ];
        commands.iter().fold(format!("{line} -nx -batch"), |line, command| format!("{line} -ex '{command}'"))
    });
    for expected in ["$1 = 2", "$2 = 2", "No more reverse-execution history", "New value = 1", "$3 = 24"] {
        assert!(gdb.contains(expected), "{expected}\n{gdb}\n{prompt}");
    }
    for expected in ["is back", "20", "last_call", "exited"] {
        assert!(prompt.contains(expected), "{expected}\n{prompt}");
    }
}

#[test]
fn gdb_reads_memory_after_it_has_taken_our_selected_frame_away() {
    let (gdb, prompt) =
        lend("gdb", "", |line| format!("{line} -nx -batch -ex 'return 6' -ex 'print sink + 70'"));
    assert!(gdb.contains("$1 = 7") && prompt.contains("is back"), "{gdb}\n{prompt}");
}

#[test]
fn lldb_debugs_a_rank_over_tcp() {
    let (lldb, prompt) = lend("lldb", "0", |line| {
        format!("{line} -x -b -o 'b flow.c:15' -o continue -o 'frame variable below' -o next -o bt -o detach")
    });
    for expected in ["below = 1", "factorial(n=2) at flow.c:16", "main at flow.c:58"] {
        assert!(lldb.contains(expected), "{expected}\n{lldb}\n{prompt}");
    }
    assert!(prompt.contains("is back") && prompt.contains("last_call"), "{prompt}");
}
