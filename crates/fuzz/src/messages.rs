//! What other agents send, and saved reports.

use std::path::Path;

use rankscope_model::{Observation, Report};
use rankscope_tree::wire::{self, Session};
use rankscope_verdict::divergence::{Comparison, Tolerance};
use rmpv::Value;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Target, damage, judge, named, observer, show};

fn converted<T: DeserializeOwned>(value: &impl Serialize) -> Option<T> {
    wire::decode(&wire::encode(value)?).ok()
}

/// Gives a sample, and what the input makes of it if that still has its type.
fn edited<'a, T: Serialize + DeserializeOwned>(samples: &'a [T], input: &[u8]) -> Option<(&'a T, T)> {
    let (which, changes) = damage::changes(input, samples.len());
    let mut tree: Value = converted(&samples[which]).expect("a sample can be sent");
    changes.for_each(|change| change.edit(&mut tree));
    Some((&samples[which], converted(&tree)?))
}

pub fn wire(samples: &Path) -> Target {
    let (dumps, observer) = ([named(samples, "core"), named(samples, "nvcudmp")].concat(), observer());
    let mut seen: Vec<_> =
        dumps.into_iter().filter_map(|dump| rankscope_cores::observe(&[dump], &[], &observer).ok()).collect();
    seen.push(crate::records::standstill(samples));
    Box::new(move |input| {
        let _ = wire::decode::<Observation>(input);
        if input.first() == Some(&0) {
            let _ = Session::new(&[7; 32], "version", false).and_then(|mut session| session.receive(input));
        }
        if let Some((whole, mut damaged)) = edited(&seen, input) {
            show(&judge(damaged.clone()));
            damaged.merge(whole.clone());
            show(&judge(damaged));
        }
    })
}

pub fn reports(samples: &Path) -> Target {
    let read = |path| serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let reports: Vec<Report> = named(samples, "json").into_iter().map(read).collect();
    Box::new(move |input| {
        let Some((whole, damaged)) = edited(&reports, input) else { return };
        show(&damaged);
        Comparison::of(&whole.trace, &damaged.trace, Tolerance { relative: 1e-9, absolute: 0.0 });
        let json = serde_json::to_value(&damaged).unwrap();
        rankscope_page::xml::render(&json);
        // A page is slow to pack.
        if input.len() % 8 == 0 {
            let page = rankscope_page::html::render(json, "", "").unwrap();
            let read = rankscope_page::html::extract(page.as_bytes(), 1 << 30);
            assert!(read.is_some_and(|it| it.is_ok()), "a page does not give its report back");
        }
    })
}
