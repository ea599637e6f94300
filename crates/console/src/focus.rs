//! The ranks that commands act on, and names for sets of ranks.

use std::collections::BTreeMap;

use rankscope_model::RankSet;

use crate::{Debugger, nearest};

pub(crate) const BUILT_IN: [&str; 3] = ["all", "stopped", "running"];

impl Debugger {
    pub fn focus(&self) -> &RankSet {
        &self.focus
    }

    pub fn set_focus(&mut self, ranks: &RankSet) -> Result<(), String> {
        match ranks.among(&self.all()) {
            ranks if ranks.is_empty() => return Err(format!("no rank fits; the focus stays {}", self.focus)),
            ranks => self.focus = ranks,
        }
        Ok(())
    }

    pub fn groups(&self) -> &BTreeMap<String, RankSet> {
        &self.groups
    }

    pub fn name_group(&mut self, name: &str, ranks: RankSet) -> Result<(), String> {
        let is_word = name.starts_with(char::is_alphabetic)
            && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
        if !is_word || BUILT_IN.contains(&name) || ["where", "not"].contains(&name) {
            return Err(format!("`{name}` cannot name a group; choose a word such as `workers`"));
        }
        self.groups.insert(name.to_owned(), ranks);
        Ok(())
    }

    pub fn forget_group(&mut self, name: &str) -> Result<(), String> {
        self.groups.remove(name).map(drop).ok_or_else(|| self.no_such_group(name))
    }

    fn no_such_group(&self, name: &str) -> String {
        let names = self.groups.keys().map(String::as_str).chain(BUILT_IN);
        let hint = nearest::hint(name, names).unwrap_or("; `info groups` lists them".to_owned());
        format!("there is no group `{name}`{hint}")
    }

    /// `0-3,7`, `workers,0` or `not 3`. The result may be empty.
    pub fn parse_ranks(&self, text: &str) -> Result<RankSet, String> {
        let (text, is_negated) = text.trim().strip_prefix("not ").map_or((text, false), |rest| (rest, true));
        let mut ranks = RankSet::default();
        for part in text.trim().trim_matches(['[', ']']).split([',', ' ']).filter(|part| !part.is_empty()) {
            ranks.add(&match part {
                "all" => self.all(),
                "stopped" => self.stopped(),
                "running" => self.running(),
                _ if part.starts_with(char::is_alphabetic) => {
                    self.groups.get(part).cloned().ok_or_else(|| self.no_such_group(part))?
                }
                _ => part.parse().map_err(|error| format!("{error}"))?,
            });
        }
        match ranks.without(&self.all()) {
            beyond if !beyond.is_empty() => {
                Err(format!("the job has {}, and no {}", self.all().phrase(), beyond.phrase()))
            }
            _ if is_negated => Ok(self.all().without(&ranks)),
            _ => Ok(ranks),
        }
    }
}
