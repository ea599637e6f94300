//! Places, values, types, assignments and calls at the debugger's prompt.
//!
//! Each program in `programs/inquire` has a session of lines `command => answer`. There `@name` is a marked
//! line of the program, and `...` in an answer is any text.

use crate::support::Sandbox;
use serde_json::Value;

fn text(value: &Value) -> String {
    value.as_str().map_or(value.to_string(), str::to_owned)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// What came with each command, the job's output included.
fn converse(sandbox: &Sandbox, launch: &str, commands: &[String]) -> Vec<Vec<Value>> {
    sandbox.write("commands", &(commands.join("\n") + "\n"));
    let run = sandbox.run(&format!("OMP_NUM_THREADS=2 exec rankscope debug --json {launch} < commands"));
    let (mut answers, mut items) = (Vec::new(), Vec::new());
    for line in run.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        items.extend(line.get("event").into_iter().chain(list(&line["items"])).cloned());
        if line.get("command").is_some() {
            answers.push(std::mem::take(&mut items));
        }
    }
    assert_eq!(answers.len(), commands.len(), "{run}");
    answers
}

struct Session<'a> {
    sandbox: &'a Sandbox,
    source: &'a str,
}

impl Session<'_> {
    fn place(&self, location: &Value) -> String {
        let source = self.sandbox.read(self.source);
        let line = location["line"].as_u64().and_then(|line| source.lines().nth(line as usize - 1));
        let marker = line.and_then(|line| line.rsplit(' ').next()).filter(|word| word.starts_with('@'));
        format!("{} {}", text(&location["function"]), marker.map_or(text(&location["line"]), str::to_owned))
    }

    fn words(&self, item: &Value) -> String {
        let (group, value) = (&item["groups"][0], &item["groups"][0]["value"]);
        let joined = |all: &Value, each: &dyn Fn(&Value) -> String| {
            list(all).iter().map(each).collect::<Vec<_>>().join(", ")
        };
        match item["kind"].as_str().unwrap() {
            "error" => format!("error: {}", text(&item["text"])),
            "output" => text(&item["text"]),
            "values" | "texts" => text(value),
            "breakpoint" => joined(&item["places"], &|it| self.place(it)),
            "frames" => self.place(value),
            "states" if group["location"].is_null() => String::new(),
            "states" if value.is_null() => self.place(&group["location"]),
            "states" => format!("{}, returned {}", self.place(&group["location"]), text(value)),
            "variables" => joined(&item["variables"], &|it| {
                format!("{} = {}", text(&it["name"]), text(&it["groups"][0]["value"]))
            }),
            "statistics" => {
                let [count, nans, bad, least, greatest, mean] =
                    ["count", "nans", "first_bad", "least", "greatest", "mean"]
                        .map(|name| text(&value[name]));
                let nans = if nans == "0" { String::new() } else { format!("{nans} NaN at {bad}, ") };
                format!("{count} elements, {nans}from {least} to {greatest}, mean {mean}")
            }
            _ => String::new(),
        }
    }

    fn play(&self, launch: &str, script: &str) {
        let rows: Vec<(&str, &str)> =
            script.lines().map(|line| line.trim().split_once(" => ").unwrap()).collect();
        let word = |word: &str| match word.starts_with('@') {
            true => format!("{}:{}", self.source, self.sandbox.line_of(self.source, word)),
            false => word.to_owned(),
        };
        let commands: Vec<String> =
            rows.iter().map(|(it, _)| it.split(' ').map(word).collect::<Vec<_>>().join(" ")).collect();
        let squeezed = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        for ((command, expected), items) in rows.iter().zip(converse(self.sandbox, launch, &commands)) {
            let answer = squeezed(&items.iter().map(|item| self.words(item)).collect::<Vec<_>>().join(" "));
            assert!(
                matches(&squeezed(expected), &answer),
                "{launch}: `{command}` gave `{answer}`, not `{expected}`"
            );
        }
    }
}

fn matches(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once("...") else { return pattern == text };
    text.strip_prefix(start)
        .is_some_and(|text| (0..=text.len()).any(|at| text.get(at..).is_some_and(|it| matches(rest, it))))
}

fn with_session(source: &str, compilers: &[&str]) -> Sandbox {
    let sandbox = Sandbox::with(&[&format!("inquire/{source}"), &format!("inquire/{source}.session")]);
    for compiler in compilers {
        sandbox.sh(&format!("{compiler} -g {source} -o program -lm"));
        Session { sandbox: &sandbox, source }
            .play("-- ./program", &sandbox.read(&format!("{source}.session")));
    }
    sandbox
}

#[test]
fn c_at_the_prompt() {
    let sandbox = with_session("things.c", &["gcc", "clang"]);
    // Now the arguments are in registers.
    let script = "break scaled if factor > 2 => scaled ...
        break relax if n == 1000 && field[3] == 3 => relax ...
        run => relax ...
        set var n = 2 => 2
        print &n => error: it is not in memory, so it has no address
        finish => main ..., returned 3.5";
    sandbox.sh("gcc -g -O2 -fno-ipa-cp -fno-ipa-sra -fno-ipa-vrp -fno-ipa-bit-cp things.c -o program -lm");
    Session { sandbox: &sandbox, source: "things.c" }.play("-- ./program", script);
}

#[test]
fn cpp_at_the_prompt() {
    with_session("things.cpp", &["g++", "clang++"]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn calls_follow_the_classes_of_the_abi() {
    with_session("classes.cpp", &["g++", "clang++ -gdwarf-4"]);
}

#[test]
fn fortran_at_the_prompt() {
    with_session("things.f90", &["gfortran -fopenmp"]);
}

#[test]
fn the_last_statement_of_a_parallel_loop_stops_in_each_iteration() {
    with_session("loops.f90", &["gfortran -fopenmp"]);
}

#[test]
fn python_frames_have_variables() {
    let sandbox = Sandbox::with(&[]);
    let script = "import os\nSIZES = [1, 2]\ndef down(n):\n    twice = 2 * n\n    return down(n - 1) if n else os.getppid()\ndown(2)\n";
    sandbox.write("script.py", script);
    let session = "break getppid => getppid ...
        run => down 5
        info locals => n = 0, twice = 0
        up 2 => down 5
        print twice + SIZES[1] => 6
        print twcie => error: ...did you mean `twice`?
        info globals => SIZES = [1, 2]";
    Session { sandbox: &sandbox, source: "script.py" }.play("-- /usr/bin/python3 script.py", session);
}

#[test]
fn a_core_answers_and_does_not_run() {
    let sandbox = Sandbox::with(&["inquire/things.c"]);
    sandbox.sh("gcc -g things.c -o program -lm");
    let line = sandbox.line_of("things.c", "@return");
    sandbox.sh(&format!("gdb -nx -q -batch -ex 'break {line}' -ex run -ex 'gcore core' ./program"));
    let script =
        "print *first->next => relax @return {mass = 0.5, id = 2, ..., name = \"second\", next = NULL, ...}
        x/s title => ...\"heat\"
        up => main @call
        stats *field@1000 => 1000 elements, from 0 to 999, mean 499.5
        set var first.id = 3 => error: a core cannot be changed...
        print larger(1, 2) => error: a core cannot call...
        next => error: a core cannot run...
        print first.id => 1";
    Session { sandbox: &sandbox, source: "things.c" }.play("--core core", script);
}

#[test]
fn a_breakpoint_on_an_mpi_function_stops_once_for_each_call() {
    let sandbox = Sandbox::with(&["inquire/barriers.f90", "inquire/barrier.c"]);
    for mpi in crate::support::MPIS {
        sandbox
            .sh(&format!("mpicc.{mpi} -g -c barrier.c && mpif90.{mpi} -g barriers.f90 barrier.o -o program"));
        let script = "break MPI_Barier => error: ...did you mean `MPI_Barrier`?...
            break mpi_barrier => MPI_Barrier null
            run => barriers @fortran
            continue => barrier_in_c ...
            continue => modern @modern
            continue => done";
        Session { sandbox: &sandbox, source: "barriers.f90" }
            .play(&format!("-- mpirun.{mpi} -n 1 ./program"), script);
    }
}
