//! `rankscope debug` as its users meet it: at a terminal, in scripts, from Python and from an editor.

mod editors;
mod scripts;
mod terminal;

use crate::support::Sandbox;
use terminal::Terminal;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn ring() -> Sandbox {
    let sandbox = Sandbox::with(&["prompt/ring.c"]);
    sandbox.sh("mpicc.openmpi -g ring.c -o ring");
    sandbox
}

#[test]
fn a_c_job_is_stepped_at_a_terminal() {
    let (sandbox, mut terminal) = (ring(), Terminal::new());
    let at = |marker| format!("ring.c:{}", sandbox.line_of("ring.c", marker));
    let job = sandbox.start(&terminal.command("xterm", "-- mpirun.openmpi -n 3 ./ring spin"));
    terminal.expect("3 ranks of ring are held at the start");
    terminal.enter("brake main").expect("did you mean `break`?");
    terminal.enter("break relx").expect("relax");

    // Completion, of a command and of a function.
    terminal.expect_line("");
    terminal.press("tbr\t");
    terminal.expect_line("tbreak");
    terminal.press(" rela\t");
    terminal.expect_line("tbreak relax");
    terminal.press("\r");
    terminal.expect(&format!("breakpoint 1 at {} in relax", at("@relax")));
    terminal.enter("run").expect(&format!("[0-2] {} in relax: breakpoint 1", at("@relax")));
    terminal.enter("p grid->cells[1][1]").expect("[0-1] 5\n[2] NaN");
    terminal.enter("up").expect(&format!("#1  {} in main", at("@call")));
    terminal.expect_line("");
    terminal.press("\x1b[A\x1b[A");
    terminal.expect_line("p grid->cells[1][1]");
    terminal.press("\x03");
    terminal.enter(&format!("until {}", at("@relaxed"))).expect(&format!("[0-2] {}", at("@relaxed")));

    // An empty line repeats, and the prompt comes back although ranks wait.
    terminal.enter("n").expect(&format!("[0] {}", at("@make"))).expect(&format!("[1-2] {}", at("@receive")));
    terminal.enter("").expect("ranks 1-2 wait for rank 0 in MPI_Recv").expect("rank 0 is stopped");
    terminal.enter("focus 0").expect("(rankscope 0)");

    // Output and stops appear above the line that is being typed.
    terminal.enter("continue &").expect_line("");
    terminal.press("print tok");
    terminal.wait_above(&format!("[1-2] {}", at("@print")));
    terminal.wait_above("0| token 42 \\u{1b}]0;title\\u{7}");
    terminal.expect_line("print tok");
    assert!(!terminal.raw.windows(4).any(|bytes| bytes == b"\x1b]0;"));

    // Ctrl-C stops the rank that spins, and the launcher knows nothing of it.
    terminal.press("\x03");
    terminal.expect(&format!("[0] {} in main: interrupted", at("@spin")));
    terminal.expect_line("");
    terminal.press("focus all\nset var released = 1\ncontinue\n");
    terminal.expect("0| residual 14.5").expect("the job has ended with status 0");
    terminal.expect_line("");
    terminal.press("\x04");
    assert_eq!(job.finish().status, 0);
    assert!(sandbox.read("state/rankscope/history").contains("tbreak relax\nrun\n"));
}

#[test]
fn a_cpp_job_is_debugged_at_a_dumb_terminal() {
    let (sandbox, mut terminal) = (Sandbox::with(&["prompt/mesh.cpp"]), Terminal::new());
    sandbox.sh("mpicxx.mpich -g -DMPICH_SKIP_MPICXX mesh.cpp -o mesh");
    let at = |marker| format!("mesh.cpp:{}", sandbox.line_of("mesh.cpp", marker));
    let job = sandbox.start(&terminal.command("dumb", "-ex 'catch throw' -- mpirun.mpich -n 2 ./mesh"));
    terminal.enter("b Mesh::refine").expect("breakpoint 2 at");
    terminal.enter("r").expect(&format!("[0-1] {}", at("@refine")));
    terminal.enter("p weights").expect("1.5, 2.5, 3.5");
    terminal
        .enter("c")
        .expect(&format!("[1] {}", at("@throw")))
        .expect("rank 0 waits for rank 1 in MPI_Allreduce");
    terminal.expect_line("");
    terminal.press("\x03");
    terminal.expect(&format!("[0] {} in main, inside MPI_Allreduce: interrupted", at("@reduce")));
    terminal.enter("bt").expect(&at("@call")).expect("MPI_Allreduce");
    terminal.enter(&format!("tbreak {}", at("@caught")));
    terminal.enter("on 1 continue").expect(&format!("[1] {}", at("@caught")));
    terminal.enter("on 1 p error").expect("[1] std::runtime_error {message = \"too coarse\"}  ($2)");
    terminal.enter("on 1 p error.what()").expect("[1] \"too coarse\"");
    terminal.enter("quit 3");
    assert_eq!(job.finish().status, 3);
    assert!(!terminal.raw.contains(&0x1b));
}

#[test]
fn a_fortran_job_is_debugged_at_a_terminal_that_never_answers() {
    let (sandbox, mut terminal) = (Sandbox::with(&["prompt/heat.f90"]), Terminal::new());
    sandbox.sh("mpif90.openmpi -g heat.f90 -o heat");
    let line = |marker| sandbox.line_of("heat.f90", marker);
    let job = sandbox.start(&terminal.command("xterm", "-- mpirun.openmpi -n 3 ./heat"));
    terminal.is_mute = true;
    terminal.expect("held at the start").press("start\n");
    terminal.expect("in heat: breakpoint 1");
    terminal.enter(&format!("advance {}", line("@sum"))).expect(&format!("[0-2] heat.f90:{}", line("@sum")));
    terminal.enter("watch total").expect("watchpoint 2 on total");
    terminal.enter("c").expect("[0-1] heat.f90").expect("0 became 10.5").expect("0 became 168");
    terminal.enter("print dt /= 4").expect("[0-1] .true.\n[2] .false.");
    terminal.enter("compare").expect("[0-1] 0.25  [2] 4");
    terminal.enter("focus where dt > 1").expect("(rankscope 2)");
    terminal.enter("export plate plate.csv").expect("wrote 6 elements");
    assert!(sandbox.read("plate.csv").starts_with("rank,i,j,value\n2,0,1,1.0\n2,1,1,11.0\n2,0,2,2.0\n"));
    terminal.enter("q");
    assert_eq!(job.finish().status, 0);
}

#[test]
fn a_job_on_several_nodes_has_one_prompt() {
    let (sandbox, mut terminal) = (ring(), Terminal::new());
    let place = format!("ring.c:{}", sandbox.line_of("ring.c", "@relaxed"));
    let command = terminal.command("xterm", "-- srun --mpi=pmix -N 2 -n 4 ./ring");
    let user = std::thread::spawn(move || {
        terminal.enter(&format!("break {place}")).expect("breakpoint 1");
        terminal.enter("run").expect(&format!("[0-3] {place}"));
        terminal.enter("print residual").expect("[0-1,3] 14.5\n[2] NaN");
        terminal.enter("info ranks").expect("node1").expect("node2");
        terminal.enter("next 2").expect("ranks 1-3 wait for rank 0 in MPI_Recv");
        terminal.enter("on 0 continue").expect("[1-3]");
        terminal.enter("continue").expect("the job has ended with status 0");
        terminal.enter("quit");
        terminal
    });
    let Some(run) = sandbox.on_cluster("--nodes 2", &command) else { return };
    assert_eq!(run.status, 0, "{run}");
    user.join().unwrap();
}
