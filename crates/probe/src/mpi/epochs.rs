//! One-sided synchronisation: locks, and the two signals between origins and targets.

use core::ffi::c_int;

use rankscope_record::mpi::functions::Epoch;
use rankscope_record::mpi::{COMPLETE_TAG, Channel, Group, POST_TAG, RUNS, Tables, Tally, lock};

use super::invocation::Invocation;
use super::recorder::Recorder;
use super::{groups, objects};
use crate::process::KeepErrno;

fn for_each_channel(tables: &mut Tables, window: usize, group: Group, change: impl Fn(&mut Channel)) {
    if group.size > 0 && group.length == 0 {
        return objects::lose_track(tables, Some(window));
    }
    for index in usize::from(group.start)..usize::from(group.start) + usize::from(group.length) {
        let run = tables.runs[index % RUNS];
        for step in 0..run.count.min(group.size) {
            let rank = run.first.wrapping_add_signed(run.stride.wrapping_mul(step as i32));
            objects::channel(tables, Some(window), rank as i32, true).into_iter().for_each(&change);
        }
    }
}

fn sending(tag: i32) -> impl Fn(&mut Channel) {
    move |channel| channel.sent[Tally::index_of(tag)].add(tag, 1)
}

fn receiving(tag: i32) -> impl Fn(&mut Channel) {
    move |channel| channel.received[Tally::index_of(tag)].add(tag, 1)
}

/// What the peers may rely on from the moment of the call.
fn begin(tables: &mut Tables, window: usize, step: Epoch, group: Option<Group>) {
    match (step, group) {
        (Epoch::Post | Epoch::Start, None) => objects::lose_track(tables, Some(window)),
        (Epoch::Post, Some(origins)) => {
            tables.objects.at(window).origins = origins;
            for_each_channel(tables, window, origins, sending(POST_TAG));
        }
        (Epoch::Start, Some(targets)) => tables.objects.at(window).targets = targets,
        (Epoch::Complete, _) => {
            let targets = tables.objects.at(window).targets;
            for_each_channel(tables, window, targets, sending(COMPLETE_TAG));
        }
        _ => {}
    }
}

fn end(tables: &mut Tables, window: usize, step: Epoch, call: &Invocation) {
    match (step, call.int(b'p')) {
        (Epoch::Complete, _) => {
            let targets = core::mem::take(&mut tables.objects.at(window).targets);
            for_each_channel(tables, window, targets, receiving(POST_TAG));
        }
        (Epoch::Wait, _) => {
            let origins = core::mem::take(&mut tables.objects.at(window).origins);
            for_each_channel(tables, window, origins, receiving(COMPLETE_TAG));
        }
        (Epoch::Lock | Epoch::Unlock, peer) => {
            let constants = &call.library.constants;
            let held = match call.int(b'A') {
                None => 0,
                Some(assertion) if assertion & constants.mode_nocheck != 0 => 0,
                Some(_) if call.int(b'l') == Some(constants.lock_exclusive) => lock::EXCLUSIVE,
                Some(_) => lock::SHARED,
            };
            match peer {
                Some(peer) => objects::channel(tables, Some(window), peer, false)
                    .into_iter()
                    .for_each(|it| it.lock = held),
                None => tables.objects.at(window).locks_all = held,
            }
        }
        _ => {}
    }
}

pub fn step(call: &mut Invocation, recorder: &mut Recorder, step: Epoch) -> c_int {
    let group = call.handle(b'u').and_then(|handle| {
        let _errno = KeepErrno::new();
        groups::of_handle(call.library, recorder, handle)
    });
    let (mut entry, mut tables) = (call.describe(), recorder.tables());
    let window = objects::identify(&mut tables, call, &mut entry);
    window.into_iter().for_each(|window| begin(&mut tables, window, step, group));
    drop(tables);
    recorder.enter(call, &entry);
    let error = call.run();
    match window {
        Some(_) if error != 0 => objects::lose_track(&mut recorder.tables(), window),
        Some(window) if call.has_succeeded() => end(&mut recorder.tables(), window, step, call),
        _ => {}
    }
    recorder.leave(call, error)
}
