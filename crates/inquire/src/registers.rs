//! A frame's registers.

use rankscope_debug::{Reply, Shown};

use crate::Standpoint;

const GENERAL: &str = "rax rbx rcx rdx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip";
/// With their places in `user_regs_struct`.
const OTHERS: [(&str, usize); 5] = [("eflags", 18), ("cs", 17), ("ss", 20), ("fs_base", 21), ("gs_base", 22)];
const FLAGS: [(&str, u32); 9] =
    [("CF", 0), ("PF", 2), ("AF", 4), ("ZF", 6), ("SF", 7), ("TF", 8), ("IF", 9), ("DF", 10), ("OF", 11)];
const MXCSR: usize = 24;

fn shown(name: &str, text: String) -> Shown {
    Shown { name: name.to_owned(), expression: format!("${name}"), text, ..Shown::default() }
}

fn general(here: &Standpoint, name: &str) -> Shown {
    let scope = here.scope();
    let value = scope.evaluate(&format!("${name}"));
    let text = |letter| scope.shown(value.clone(), Some(letter)).0;
    shown(
        name,
        match name {
            _ if value.is_err() => "<not saved>".to_owned(),
            "rip" | "rsp" | "rbp" => text('a'),
            _ => format!("{:<18} {}", text('x'), text('d')),
        },
    )
}

/// The widest that the processor has, as doubles.
fn vector(here: &Standpoint, number: u32) -> Option<Shown> {
    let scope = here.scope();
    let names = ['z', 'y', 'x'].map(|width| format!("{width}mm{number}"));
    let mut all = names.iter().map(|name| shown(name, scope.text(scope.evaluate(&format!("${name}")))));
    all.find(|it| !it.text.contains('<'))
}

pub fn list(here: &Standpoint, with_vectors: bool) -> Reply {
    let mut all: Vec<Shown> = GENERAL.split(' ').map(|name| general(here, name)).collect();
    let state = Some(&here.thread.state).filter(|_| here.entry().is_none_or(|entry| entry.physical == 0));
    for (name, word) in
        state.and_then(|it| it.user_regs).iter().flat_map(|words| OTHERS.map(|(name, at)| (name, words[at])))
    {
        let flags = FLAGS.iter().filter(|(_, bit)| word >> bit & 1 == 1).map(|(flag, _)| *flag);
        let text = match name {
            "eflags" => format!("{word:<#18x} [ {} ]", flags.collect::<Vec<_>>().join(" ")),
            _ => format!("{word:#x}"),
        };
        all.push(shown(name, text));
    }
    if with_vectors {
        let control = state.and_then(|it| it.vector_state.get(MXCSR..)?.first_chunk().copied());
        all.extend(control.map(|bytes| shown("mxcsr", format!("{:#x}", u32::from_le_bytes(bytes)))));
        all.extend((0..32).filter_map(|number| vector(here, number)));
    }
    Reply::Values(all)
}
