//! What users type, and what checkers write.

use std::path::Path;

use rankscope_checkers::{Namer, Suppressions, profiles, sanitizer, valgrind};
use rankscope_console::{Console, Debugger, Look, Origin, Pace};
use rankscope_cores::DeadJob;
use rankscope_inspect::ownership::UserCode;
use rankscope_model::Rank;
use rankscope_model::checker::Checker;

use crate::{Target, judge, named, observer};

/// None of these writes a file or starts a program.
const COMMANDS: [&str; 20] = [
    "print ",
    "print",
    "ptype ",
    "whatis ",
    "x",
    "stats ",
    "compare ",
    "list ",
    "break ",
    "watch ",
    "set var ",
    "focus ",
    "focus where ",
    "frame ",
    "backtrace ",
    "disassemble ",
    "info ",
    "handle ",
    "trace ",
    "help ",
];

/// The first byte picks a core, the second a command, and the rest is its argument.
pub fn commands(samples: &Path) -> Target {
    let open = |core| {
        let job = DeadJob::open(&[core], &[], observer(), judge).expect("a sample opens");
        Console::new(Debugger::new(Box::new(job), Origin::Cores))
    };
    let mut consoles: Vec<_> = named(samples, "core").into_iter().map(open).collect();
    Box::new(move |input| {
        let Some((&[core, command], rest)) = input.split_first_chunk() else { return };
        let which = usize::from(core) % consoles.len();
        let line =
            COMMANDS[usize::from(command) % COMMANDS.len()].to_owned() + &String::from_utf8_lossy(rest);
        let console = &mut consoles[which];
        console.complete(&line);
        for item in console.execute(&line, Pace::Script).items {
            rankscope_console::render(&item, &Look::plain(1));
        }
        console.execute("focus all", Pace::Script);
    })
}

pub fn checkers() -> Target {
    let target = rankscope_inspect::Target::without_memory(&observer().context, Vec::new(), "app");
    let code = UserCode::find("app", None, &[]);
    Box::new(move |input| {
        let namer = Namer { target: &target, code: &code, folder: "/nowhere", ages: Default::default() };
        let text = String::from_utf8_lossy(input);
        let tool = if input.len() % 2 == 0 { Checker::Memcheck } else { Checker::Helgrind };
        let errors =
            [valgrind::errors(input, tool).0, sanitizer::read(input, tool == Checker::Memcheck).errors];
        errors.into_iter().flatten().for_each(|told| drop(told.named(&namer)));
        drop((valgrind::counts(&text), valgrind::obstacle(&text)));
        for tool in ["massif", "dhat", "callgrind"] {
            profiles::read(tool, "file", &text, Rank(0), &namer);
        }
        drop(Suppressions::default().add(Path::new("file"), &text));
    })
}
