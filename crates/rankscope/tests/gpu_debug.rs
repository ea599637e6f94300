//! Debugging GPU code, against a driver that replays what an H100's said. `on_gpu_debug.py` records it.

use crate::support::Sandbox;

const SCRIPTS: [&str; 5] = ["step", "look", "launch", "fault", "late"];

fn sandbox() -> Sandbox {
    let programs = ["smooth.cu", "host.c", "libcuda.c", "editor.py", "recorded.tar.xz"].map(String::from);
    let files = programs.into_iter().chain(SCRIPTS.map(|it| format!("{it}.txt")));
    let paths: Vec<_> = files.map(|it| format!("gpu_debug/{it}")).collect();
    let sandbox = Sandbox::with(&paths.iter().map(String::as_str).collect::<Vec<_>>());
    sandbox.sh("tar -xf recorded.tar.xz && gcc -shared -fPIC -pthread libcuda.c -o libcuda.so.1");
    build_host(&sandbox, "smooth");
    sandbox
}

fn build_host(sandbox: &Sandbox, code: &str) {
    sandbox.sh(&format!(
        r#"gcc -g host.c -DFATBIN='"{code}.fatbin"' -DDRIVER="\"$PWD/libcuda.so.1\"" -ldl -o host"#
    ));
}

/// With the place of each marker in its stead.
fn placed(sandbox: &Sandbox, text: &str) -> String {
    let place = |part: &str| {
        let (marker, rest) =
            part.split_at(part.find(|it: char| !it.is_ascii_lowercase()).unwrap_or(part.len()));
        format!("smooth.cu:{}{rest}", sandbox.line_of("smooth.cu", &format!("@{marker}")))
    };
    let mut parts = text.split('@');
    parts.next().unwrap().to_owned() + &parts.map(place).collect::<String>()
}

/// Gives what the command wrote, with each run of spaces as one.
fn replay(sandbox: &Sandbox, recording: &str, command: &str, input: &str) -> String {
    sandbox.write("input", &placed(sandbox, input));
    let run =
        sandbox.run(&format!("export REPLAY=$PWD/{recording}.0 REPLAY_FOLDER=$PWD; {command} <input 2>&1"));
    assert_eq!(sandbox.read("diverged"), "", "the driver never got these calls; record anew\n{run}");
    run.stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

fn script(sandbox: &Sandbox, name: &str, launch: &str) -> String {
    replay(sandbox, name, &format!("rankscope debug -- {launch}"), &sandbox.read(&format!("{name}.txt")))
}

#[track_caller]
fn says_in_order(sandbox: &Sandbox, output: &str, expected: &[&str]) {
    let mut rest = output;
    for words in expected.iter().map(|it| placed(sandbox, it)) {
        rest = rest.split_once(&words).unwrap_or_else(|| panic!("no `{words}` in its place:\n{output}")).1;
    }
}

/// The lines and values are those that cuda-gdb gives.
const STEPS: &[&str] = &[
    "in smooth, GPU block (0,0,0) thread (0,0,0): breakpoint 1",
    "@load in smooth",
    "in[i + 1] = 1\n",
    "@edges in",
    "@barrier in",
    "tile[t + 2] = 1\n",
    "@loop in",
    "weights = {0.25, 0.5, 0.25}",
    "@loop in",
    "k = 1\n",
    "@call in",
    "parts = {0, 0, 0.25}",
    "@clamp in clamp",
    "kept = 1\n",
    "#1 @call in smooth",
    "t = 0\n",
    "returned 1\n",
    "limits = {low = 1, high = 200}",
    "t = 5\n",
    "@odd in smooth, GPU block (0,0,0) thread (5,0,0)",
    "@twice in twice",
    "@store in smooth",
    "v = 10\n",
    "@store in smooth, GPU block (1,0,0) thread (37,0,0): breakpoint 2",
    "i = 101\nv = 202\n",
    "thread (37,0,0): breakpoint 2",
    "v = 1000\nv = 1000\n",
    "exited with status 0",
];

#[test]
fn a_kernel_is_stepped_through_calls_barriers_and_branches() {
    let sandbox = sandbox();
    says_in_order(&sandbox, &script(&sandbox, "step", "./host"), STEPS);
    let output = script(&sandbox, "step", "mpirun.openmpi -n 2 ./host");
    let merged = [
        "[0-1] @barrier in smooth",
        "{0.25, 0.5, 0.25}",
        "[0-1] @twice in twice",
        "[0-1] exited with status 0",
    ];
    says_in_order(&sandbox, &output, &merged);
}

#[test]
fn threads_are_listed_and_values_are_merged_changed_and_traced() {
    let sandbox = sandbox();
    let expected = [
        "* 0 NVIDIA H100 80GB HBM3 sm_90 132 2 4",
        "* 1 0 smooth (2,1,1) (64,1,1) 2",
        "> 0 GPU block (0,0,0) thread (0,0,0) @call in smooth\n1 host",
        "n = 128",
        "pow(v, 2) = 0.0625",
        "128 elements, min 0, max 127, mean 63.5",
        "* 0-4,6-12,14-20,22-28,30-31 false\n5,13,21,29 true",
        "thread 7 is the odd one out",
        "tile[1] + parts[2] + weights[0] + out[3] = 34",
        "R1 = 0xfffc",
        "active @even in smooth\n5,13,21,29 5,13,21,29 waiting for the others",
        "0xdfdfdfdf 0x20202020",
        // The debug info names the other branch's register for `v` here.
        "threads v > 0\n* 0-31 true",
        "block (7,0,0) is not on the GPU now",
        "did you mean `v`?",
        "a kernel returns to no caller",
        "a GPU has no watchpoints",
        "in main",
        "@even in smooth",
        "GPU block (1,0,0) thread (36,0,0): i = 100, v = 101",
        "#6",
        "exited with status 0",
    ];
    says_in_order(&sandbox, &script(&sandbox, "look", "./host"), &expected);
}

#[test]
fn each_launch_stops_once_and_detaching_lets_the_kernel_go() {
    let sandbox = sandbox();
    let expected = [
        "v = <not live at this instruction> (not yet assigned)",
        "* 1 0-1 0-63 128",
        "* 2 0 smooth",
        "#0 @twice in twice (inlined) (value=5)\n#1 @odd in smooth",
        "detached",
        "the job has ended with status 0",
    ];
    says_in_order(&sandbox, &script(&sandbox, "launch", "./host"), &expected);
}

#[test]
fn a_fault_stops_in_the_kernel_and_is_never_passed_over() {
    let sandbox = sandbox();
    let wild = [
        "invalid address at @wild in wild, in at least one of threads 32-63",
        "faulted on the GPU in kernel wild: an access to an invalid address, at @wild",
        "cannot go on",
        "killed by SIGKILL",
    ];
    says_in_order(&sandbox, &script(&sandbox, "fault", "./host"), &wild);
    let output = replay(&sandbox, "assert", "rankscope debug -- ./host", &sandbox.read("fault.txt"));
    says_in_order(
        &sandbox,
        &output,
        &[
            "@assert in check",
            "a failed assertion, in thread 63",
            "failed an assertion on the GPU",
            "SIGKILL",
        ],
    );
}

#[test]
fn a_kernel_that_is_running_is_attached_to() {
    let sandbox = sandbox();
    let command = "./host late >job & until grep -qs cuda-EvtHandlr /proc/$!/task/*/comm; do sleep 0.05; done; \
        rankscope debug --attach $!";
    let output = replay(&sandbox, "late", command, &sandbox.read("late.txt"));
    let expected = [
        "* 1 0 spin",
        "@spin in spin",
        "threadIdx.x = 33",
        "@spun in spin",
        "= true",
        "exited with status 0",
    ];
    says_in_order(&sandbox, &output, &expected);
}

#[test]
fn a_rank_that_is_stopped_on_the_host_stays_there_as_debugging_starts() {
    let sandbox = sandbox();
    let line = sandbox.line_of("host.c", "@launched");
    let input =
        format!("break host.c:{line}\ncontinue\nbreak @store\nframe\ncontinue\nprint i\ndelete\ncontinue\n");
    let output = replay(&sandbox, "host", "rankscope debug -- ./host late", &input);
    let frame = format!("#0 host.c:{line} in main");
    says_in_order(&sandbox, &output, &[&frame, "@store in smooth, GPU", "i = 0", "exited with status 0"]);
    assert!(!output.contains("interrupted"), "{output}");
}

#[test]
fn a_driver_without_a_context_is_attached_to_once_it_has_one() {
    let sandbox = sandbox();
    let line = sandbox.line_of("host.c", "@context");
    let input = format!("break host.c:{line}\ncontinue\nbreak @store\ncontinue\nprint i\ndelete\ncontinue\n");
    let output = replay(&sandbox, "host", "rankscope debug -- ./host late no-context", &input);
    let expected =
        ["once the program has made a context", "@store in smooth, GPU", "i = 0", "exited with status 0"];
    says_in_order(&sandbox, &output, &expected);
}

#[test]
fn the_driver_of_an_exiting_rank_is_left_alone() {
    let sandbox = sandbox();
    sandbox.sh("sed -i '/@launched/c\\  return 3;' host.c");
    build_host(&sandbox, "smooth");
    let input = "continue\nbreak @store\ninfo cuda kernels\ncontinue\n";
    let output = replay(&sandbox, "host", "rankscope debug -- ./host", input);
    says_in_order(
        &sandbox,
        &output,
        &["about to exit", "at @store", "its kernels are gone", "exited with status 3"],
    );
}

#[test]
fn an_editor_steps_in_a_kernel_and_changes_a_variable() {
    let sandbox = sandbox();
    let command =
        format!("python3 editor.py rankscope ./host smooth.cu {}", sandbox.line_of("smooth.cu", "@call"));
    let expected = [
        "breakpoint: rank 0: @call in smooth, GPU block (1,0,0) thread (2,0,0)",
        "parts = {16.25, 33, 16.75}",
        "weight 0.5",
        "frames clamp smooth",
        // The call reads another register than the one that the debug info names.
        "clamped to 200",
        "* 0-4 true",
        "exit code 0",
    ];
    says_in_order(&sandbox, &replay(&sandbox, "editor", &command, ""), &expected);
}

#[test]
fn tracepoints_log_each_thread_and_leave_a_fault_its_verdict() {
    let sandbox = sandbox();
    let trace = |settings: &str, recording: &str, point: &str| {
        let command = format!("{settings} rankscope run --trace-at '{}' -- ./host", placed(&sandbox, point));
        replay(&sandbox, recording, &command, "")
    };
    let output = trace("", "traced", "@store,i,v if i % 50 == 0");
    says_in_order(
        &sandbox,
        &output,
        &["6 visits", "GPU block (1,0,0) thread (36,0,0): i = 100, v = 101", "visit 6"],
    );
    let output = trace("", "traced-fault", "@assert,t if t > 62");
    says_in_order(
        &sandbox,
        &output,
        &["t = 63", "failed an assertion on the GPU in kernel check", "@assert in check"],
    );
    assert!(!output.contains("SIGKILL"), "{output}");
    let output = trace("REPLAY_REFUSAL=24", "traced", "@store,i");
    says_in_order(&sandbox, &output, &["no visit was logged", "the GPU drives a display"]);
}

#[test]
fn a_build_without_debug_info_says_what_it_lacks() {
    let sandbox = sandbox();
    build_host(&sandbox, "lines");
    let input = "break @store\ncontinue\nprint v\ninfo locals\nnext\ndelete\ncontinue\n";
    let output = replay(&sandbox, "lines", "rankscope debug -- ./host", input);
    let advice = "compiled with `nvcc -G` describes its variables";
    says_in_order(&sandbox, &output, &["@store in smooth, GPU", advice, advice, "exited with status 0"]);
    build_host(&sandbox, "bare");
    let output = replay(&sandbox, "lines", "rankscope debug -- ./host", "break @store\ncontinue\n");
    says_in_order(&sandbox, &output, &["@store is in GPU code that has no lines", "exited with status 0"]);
}

#[test]
fn the_host_is_debugged_whatever_is_wrong_with_the_gpu() {
    let sandbox = sandbox();
    let on_host =
        format!("break host.c:{}\ncontinue\nprint argc\ncontinue\n", sandbox.line_of("host.c", "@launched"));
    let debug = |settings: &str, first: &str| {
        replay(
            &sandbox,
            "step",
            &format!("{settings} rankscope debug -- ./host"),
            &format!("{first}\n{on_host}"),
        )
    };
    let end = ["argc = 1", "debugged from the start: 0"];
    says_in_order(&sandbox, &debug("", "break smoth"), &["did you mean `smooth`", end[0], end[1]]);
    for (settings, why) in [
        ("REPLAY_VERSION=12.2.137", "the driver is too old: it is for CUDA 12.2"),
        ("REPLAY_VERSION=15.0.200", "the driver is too new"),
        ("REPLAY_REFUSAL=24", "the GPU drives a display"),
    ] {
        says_in_order(&sandbox, &debug(settings, "break @store"), &["at @store", why, end[0], end[1]]);
    }
    sandbox.sh("rm libcuda.so.1");
    says_in_order(
        &sandbox,
        &debug("", "break smooth"),
        &["at smooth (GPU code)", "never loaded the CUDA driver"],
    );
}
