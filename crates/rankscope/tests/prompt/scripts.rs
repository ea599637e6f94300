//! Commands from `-ex`, a file, a pipe and Python.

use serde_json::{Value, json};

use super::{ROOT, ring};
use crate::support::{Sandbox, signal, wait_until};

/// The text has these passages, in this order.
#[track_caller]
fn assert_says(text: &str, passages: &[&str]) {
    let mut rest = text;
    for passage in passages {
        rest =
            rest.split_once(passage).unwrap_or_else(|| panic!("no {passage:?} at its place in:\n{text}")).1;
    }
}

/// Replaces each marker with the number of its line.
fn with_lines(sandbox: &Sandbox, text: &str) -> String {
    let marker = |(index, part): (usize, &str)| {
        let (name, rest) = part.split_at(part.find(|it: char| !it.is_alphabetic()).unwrap_or(part.len()));
        if index == 0 {
            part.to_owned()
        } else {
            format!("{}{rest}", sandbox.line_of("ring.c", &format!("@{name}")))
        }
    };
    text.split('@').enumerate().map(marker).collect()
}

/// Runs the commands in one session. Each is followed by passages of its answer.
#[track_caller]
fn converse(sandbox: &Sandbox, launch: &str, dialogue: &[&[&str]]) -> i32 {
    let commands: String = dialogue.iter().map(|turn| format!("{}\necho ----\n", turn[0])).collect();
    sandbox.write("commands", &with_lines(sandbox, &commands));
    let run = sandbox.run(&format!("rankscope debug -- {launch} <commands 2>&1"));
    let answers: Vec<&str> = run.stdout.split("----\n").collect();
    assert_eq!(answers.len(), dialogue.len() + 1, "{run}");
    for (turn, answer) in dialogue.iter().zip(answers) {
        let passages: Vec<String> = turn[1..].iter().map(|it| with_lines(sandbox, it)).collect();
        let answer = format!("(after `{}`)\n{answer}", turn[0]);
        assert_says(&answer, &passages.iter().map(String::as_str).collect::<Vec<_>>());
        assert_eq!(answer.contains("error:"), turn.iter().any(|it| it.contains("error:")), "{answer}");
    }
    run.status
}

#[test]
fn gdbs_commands_act_on_every_rank() {
    let dialogue: &[&[&str]] = &[
        &["list", "int main("],
        &["b @count", "breakpoint 1 at ring.c:@count in relax"],
        &["ignore 1 1", "the next hit"],
        &["r", "[0-2] ring.c:@count in relax: breakpoint 1\n", "visits++;"],
        &["i args", "grid = ", "step = 1"],
        &["display step", "step = 1"],
        &["c 2", "breakpoint 1", "step = 3"],
        &["undisplay 1"],
        &["i b", "1   breakpoint at ring.c:@count", "hits: [0-2] 4"],
        &["bt", "> #0  ring.c:@count in relax (grid=..., step=3)", "  #1  ring.c:@call in main"],
        &["bt full", "#0", "[0-1] 10.5  [2] NaN", "#1", "[0] 0  [1] 1  [2] 2"],
        &["compare", "grid->cells", "1 NaN", "sum", "[2] NaN", "no difference found in step"],
        &["compare grid->cells", "grid->cells[1][1] = [0-1] 5  [2] NaN"],
        &[
            "stats grid->cells",
            "[0-1] 6 elements, min 1, max 6, mean 3.5",
            "[2] 6 elements, 1 NaN",
            "18 elements",
        ],
        &["whatis grid", "struct grid *"],
        &["ptype struct grid", "double dt;"],
        &["p/x 255", "[0-2] 0xff"],
        &["x/2gf grid->cells", "1", "2"],
        &["info registers rip", "rip"],
        &["disassemble", "=> "],
        &["display/i $pc", "$pc = <relax+", "mov"],
        &["undisplay"],
        &["tbreak *$pc + 6", "breakpoint 2 at ring.c:@count in relax, once"],
        &["c", "[0-2] ring.c:@count in relax: breakpoint 2"],
        &["print sum = 2", "[0-2] 2"],
        &["print twice(step)", "[0-2] 6"],
        &["watch visits", "watchpoint 3 on visits"],
        &["c", "watchpoint 3: 3 became 4"],
        &["delete 3"],
        &["finish", "ring.c:@call in main: returned 5"],
        &["disable 1"],
        &["until @relaxed", "[0-2] ring.c:@relaxed"],
        &["group workers not 0", "`workers` is ranks 1-2"],
        &["on workers next 2", "ranks 1-2 wait for rank 0 in MPI_Recv", "rank 0 is stopped"],
        &["print token", "[0] 0\n[1-2] running"],
        &["queues", "receives for which nothing has been sent", "[1] MPI_Recv (from rank 0, tag 7"],
        &["why", "ranks 1-2 wait for rank 0", "[0] ring.c:@relaxed"],
        &["interrupt", "[1-2] ring.c:@receive in main, inside MPI_Recv: interrupted"],
        &["bt", "[0]", "ring.c:@relaxed", "[1-2]", "ring.c:@receive", "MPI_Recv"],
        &["on 0 thread apply all bt", "thread 1:", "ring.c:@relaxed", "thread 2:"],
        &["handle SIGUSR1 stop", "SIGUSR1  yes   yes    yes"],
        &["enable 1"],
        &["condition 1 step == 4", "if step == 4"],
        &["run", "starting the job again", "[0-2] ring.c:@count in relax: breakpoint 1"],
        &["p step", "[0-2] 4"],
        &["clear", "breakpoint 1 is deleted"],
        &["continue", "0| residual 14.5", "[0-2] exited with status 0", "the job has ended with status 0"],
    ];
    assert_eq!(converse(&ring(), "mpirun.openmpi -n 3 ./ring", dialogue), 0);
}

#[test]
fn each_rank_has_a_value_history_and_variables_of_the_debuggers() {
    let dialogue: &[&[&str]] = &[
        &["set $stop = 2", "[0-2] 2"],
        &["break @count if step == $stop"],
        &["run"],
        &["print *grid", "[0-1] {n = 6", "[2] {n = 6"],
        &["print $.cells[1][1]", "[0-1] 5\n[2] NaN"],
        &["print $$.n + step", "[0-2] 8"],
        &["print/x", "[0-2] 0x8"],
        &["set $mine = grid"],
        &["set var $mine->dt = 4", "[0-2] 4"],
        &["print $1.dt * 10 + grid->dt", "[0-2] 9"],
        &["set var $1.dt = 3", "error:"],
        &["set $stop += 2", "[0-2] 4"],
        &["continue"],
        &["print twice(step)", "[0-2] 8"],
        &["print twice($ + $stop)", "[0-2] 24"],
        &["finish", "returned 88"],
        &["print $ / 2", "[0-1] 44\n[2] NaN"],
        &["on 1 print rank"],
        &["print $7", "[1] 1", "[0,2] `$7` is not among the values"],
        &["print $stpo", "error:", "no such variable has been set"],
    ];
    assert_eq!(converse(&ring(), "mpirun.openmpi -n 3 ./ring", dialogue), 1);
}

#[test]
fn a_breakpoints_commands_run_on_the_ranks_that_stop_there() {
    let dialogue: &[&[&str]] = &[
        &["commands", "error: there is no such breakpoint"],
        &["break @count if step > 2\ncommands\nsilent\nprnit step\nend", "error:", "did you mean `print`?"],
        &["set $sum = 0"],
        &["commands 1\nsilent\nset $sum += step\ncall twice(1)\ncontinue\necho unreached\nend"],
        // The names are those of the call, and the others wait in MPI meanwhile.
        &["break MPI_Send if to == 2\ncommands\nprint to * 100\ncontinue\nend"],
        &["tbreak @barrier"],
        &["run", "inside MPI_Send: breakpoint 2", "[0] 200"],
        &["status", "[0-2] ring.c:@barrier in main: breakpoint 3"],
        &["print $sum", "[0-2] 7"],
        &["continue", "the job has ended with status 0"],
        &["info breakpoints", "hits: [0-2] 2", "call twice(1)", "hits: [0] 1"],
    ];
    assert_eq!(converse(&ring(), "mpirun.openmpi -n 3 ./ring", dialogue), 1);
}

#[test]
fn commands_are_read_however_an_editor_has_saved_them() {
    let sandbox = Sandbox::with(&["stepping/flow.c"]);
    sandbox.sh("gcc -g flow.c -o flow");
    let text = "\u{feff}break factorial\r\n\r\nrun\r\nprint n + 40\r\n";
    let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin = [text.as_bytes(), b"# gr\xf6\xdfe\r\nprint gr\xf6\xdfe\r\n"].concat();
    std::fs::write(sandbox.path("wide"), wide).unwrap();
    std::fs::write(sandbox.path("latin"), latin).unwrap();
    sandbox.write("open", "start\nbreak factorial\ncommands\ncontinue\n");
    let cases = [
        ("--batch wide ./flow", 0, "= 43"),
        ("--batch latin ./flow", 1, "= 43\nerror: `print gr\u{fffd}\u{fffd}e` has bytes that are not UTF-8"),
        ("-batch -x latin ./flow", 1, "not UTF-8"),
        ("./flow <latin", 1, "= 43\nerror:"),
        ("--batch open ./flow", 1, "close the list with `end`"),
        ("--batch ./flow ./flow", 2, "is a program"),
    ];
    for (rest, status, words) in cases {
        let run = sandbox.run(&format!("rankscope debug {rest} 2>&1"));
        assert!(run.status == status && run.stdout.contains(words), "{rest}: {run}");
    }
}

#[test]
fn mistakes_are_named_and_leave_the_job_alone() {
    let sandbox = ring();
    sandbox.write("again", "source again");
    let long_group = format!("group {} 1", "g".repeat(70_000));
    let dialogue: &[&[&str]] = &[
        &["next", "error: the job has not started; `start`"],
        &["start", "[0-1] ring.c:@first in main"],
        &["prnit rank", "error: there is no command `prnit`; did you mean `print`?"],
        &["info lcoals", "error:", "did you mean `info locals`?"],
        &["st", "error:", "could be any of: start, stats, status, step, stepi"],
        &["print tokn", "error:", "token"],
        &["print (1 +", "error:"],
        &["print", "error: write `print EXPR`"],
        &["print/q 1", "error: `/q` is no format"],
        &["break twise", "error:", "twice"],
        &["break rign.c:10", "error:", "ring.c"],
        &["break 99999", "error:"],
        &["trace twice, valeu", "error:", "did you mean `value`?"],
        &["break MPI_Send if (1 +", "error:"],
        &["break twice if", "error: a condition must follow"],
        &["break -pending plugin_init", "pending"],
        &["delete 7", "error: there is no breakpoint 7"],
        &["next -1", "error: `-1` is not a count"],
        &["focus 1-4294967295", "error: the job has ranks 0-1, and no ranks 2-4294967295"],
        &["focus stoped", "error:", "did you mean `stopped`?"],
        &["focus where argc > 5", "error: `argc > 5` holds on no rank"],
        &["handle SIGSEVG nostop", "error:", "did you mean `SIGSEGV`?"],
        &["export argc nowhere/a.npy", "error:"],
        &["frame 99", "error:"],
        &[&long_group],
        &["info groups", "all", "ggg  1"],
        &["source again", "error: commands are nested too deeply"],
        &["help next", "next [N]", "  next 3", "Also written: n"],
        &["help", "focus where", "breakpoints"],
        &["status", "[0-1] ring.c:@first in main"],
        &["continue", "residual 14.5", "the job has ended with status 0"],
        &["print rank", "error:", "`run` starts the job again"],
    ];
    assert_eq!(converse(&sandbox, "mpirun.openmpi -n 2 ./ring", dialogue), 1);
}

#[test]
fn a_long_array_is_scanned_whole_unless_ctrl_c_comes() {
    let sandbox = Sandbox::with(&["prompt/long.c"]);
    sandbox.sh("gcc -g long.c -o long");
    let stop = format!("break {}", sandbox.line_of("long.c", "@filled"));
    let whole = "4194308 elements, 1 NaN (the first at [4194305]), min -3, max 7, mean 1.90735e-6, \
                 deviation 0.00420035, 4194304 zero";
    let dialogue: &[&[&str]] = &[&[&stop], &["run"], &["stats field[0:4194308]", whole]];
    assert_eq!(converse(&sandbox, "./long", dialogue), 0);

    let job = sandbox.start(&format!(
        "exec rankscope debug -batch -ex '{stop}' -ex run -ex 'echo scanning' -ex 'stats field[0:count]' ./long"
    ));
    wait_until("the scan", || sandbox.read("stdout").contains("scanning").then_some(()));
    signal(job.pid(), libc::SIGINT);
    let run = job.finish();
    assert!(run.stderr.contains("error: interrupted") && !run.stdout.contains("elements"), "{run}");
}

#[test]
fn a_batch_file_is_answered_in_json_and_ends_at_an_error() {
    let sandbox = ring();
    sandbox
        .write("script", "# The odd rank.\nrun\n\nprint residual\ndetach\nprint nothing\necho unreached\n");
    let run = sandbox.run(&with_lines(
        &sandbox,
        "rankscope debug --json -ex 'break @relaxed' --batch script mpirun.openmpi -n 3 sh -c 'exec ./ring' -ex",
    ));
    let lines: Vec<Value> = run.stdout.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    let answers: Vec<&Value> = lines.iter().filter(|line| line["command"].is_string()).collect();
    assert_eq!(
        Vec::from_iter(answers.iter().map(|it| it["ok"] == true)),
        [true, true, true, true, false],
        "{run}"
    );
    let stop = &answers[1]["items"][0]["groups"][0];
    assert_eq!(
        [&stop["ranks"], &stop["reason"], &stop["location"]["function"]],
        ["0-2", "breakpoint", "main"]
    );
    let value = |ranks, value| json!({ "ranks": ranks, "value": value, "type": "double", "note": null });
    assert_eq!(answers[2]["items"][0]["groups"], json!([value("0-1", "14.5"), value("2", "NaN")]));
    // The job runs to its end after `detach`.
    assert!(lines.iter().any(|line| line["event"]["text"] == "residual 14.5"), "{run}");
    assert_eq!(run.status, 1);
}

#[test]
fn python_gets_values_by_rank_and_arrays() {
    let sandbox = Sandbox::with(&["prompt/ring.c", "prompt/drive.py"]);
    sandbox.sh("mpicc.openmpi -g ring.c -o ring");
    let lines = with_lines(&sandbox, "@count @relaxed @receive");
    sandbox.sh(&format!("PYTHONPATH='{ROOT}/python' /usr/bin/python3 -B drive.py {lines}"));
}
