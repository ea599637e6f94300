//! A frame's registers.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;

use arch::*;
use rankscope_debug::{Reply, Shown};

use crate::Standpoint;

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
            _ if POINTERS.contains(&name) => text('a'),
            _ => format!("{:<18} {}", text('x'), text('d')),
        },
    )
}

/// The widest that the processor has, as doubles.
fn vector(here: &Standpoint, number: u32) -> Option<Shown> {
    let scope = here.scope();
    let names = VECTORS.map(|width| format!("{width}{number}"));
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
            _ if name == OTHERS[0].0 => format!("{word:<#18x} [ {} ]", flags.collect::<Vec<_>>().join(" ")),
            _ => format!("{word:#x}"),
        };
        all.push(shown(name, text));
    }
    if with_vectors {
        for (name, at) in CONTROLS {
            let control = state.and_then(|it| it.vector_state.get(at..)?.first_chunk().copied());
            all.extend(control.map(|bytes| shown(name, format!("{:#x}", u32::from_le_bytes(bytes)))));
        }
        all.extend((0..32).filter_map(|number| vector(here, number)));
    }
    Reply::Values(all)
}
