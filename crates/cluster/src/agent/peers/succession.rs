//! In the inside form, another agent takes the report over when the root is lost.
//!
//! The right to write the report is an empty folder beside the job's. Only one can remove it: the root,
//! before its first verdict, or else one member, which thereby becomes the root of the next *term*.
//! So a root that was only cut off and its heir never write to one file.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use rankscope_tree::Card;

use super::answers::ONE_TROUBLE;
use crate::Occasion;
use crate::agent::{Agent, Form};

/// An heir can never have all ranks, so it waits for the others that much less than a first root does.
const HEAD_START: Duration = Duration::from_secs(2);

/// A root's right to write the report.
pub enum Lead {
    Open(PathBuf),
    Kept,
    Lost,
}

impl Lead {
    /// Whether the report may be written now.
    pub fn holds(&mut self, occasion: Occasion) -> bool {
        if let Self::Open(token) = self {
            let result = match occasion {
                // An old one would be cleared away as forgotten.
                Occasion::Routine => File::open(&*token).map(|it| _ = it.set_modified(SystemTime::now())),
                _ => fs::remove_dir(&*token),
            };
            let is_taken = result.is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
                && token.parent().is_some_and(|jobs| jobs.exists());
            match occasion {
                _ if is_taken => *self = Self::Lost,
                Occasion::Routine => {}
                _ => *self = Self::Kept,
            }
        }
        !matches!(self, Self::Lost)
    }
}

impl Agent<'_> {
    fn has_succession(&self) -> bool {
        self.form == Form::Inside && !self.is_guest()
    }

    /// Where the root of a term leaves its card.
    pub(super) fn folder_of(&self, name: &str, term: u32) -> PathBuf {
        self.peers.venue.folder(&if term == 0 { name.to_owned() } else { format!("{name}-{term}") })
    }

    fn token_of(&self, name: &str) -> PathBuf {
        self.folder_of(name, self.peers.term).with_extension("lead")
    }

    pub(super) fn offer_lead(&mut self, name: &str) {
        if self.has_succession() {
            let token = self.token_of(name);
            let is_made = rankscope_tree::make_folder(&token).is_ok();
            self.peers.lead = Some(if is_made { Lead::Open(token) } else { Lead::Kept });
        }
    }

    /// Whether a root that is silent has been replaced.
    pub(super) fn has_heir(&self, index: usize) -> bool {
        let name = self
            .launches
            .get(&index)
            .and_then(|it| it.afar.name.as_deref())
            .filter(|_| self.has_succession());
        name.is_some_and(|name| Card::read(&self.folder_of(name, self.peers.term + 1)).is_some())
    }

    /// Gives the root up, and becomes its heir or looks for that.
    pub(super) fn lose_root(&mut self, index: usize) {
        let (has_succession, afar) = (self.has_succession(), self.afar(index));
        let had_joined = afar.uplink.take().is_some_and(|it| it.has_joined());
        // What such a root has written knows more than an heir can.
        let has_reported = afar.is_told || afar.surveyed_at.is_some_and(|at| at.elapsed() < ONE_TROUBLE);
        let Some(name) = afar.name.clone().filter(|_| has_succession && had_joined && !has_reported) else {
            return;
        };
        let (is_heir, now) = (fs::remove_dir(self.token_of(&name)).is_ok(), Instant::now());
        let old_folder = self.folder_of(&name, self.peers.term);
        self.peers.term += 1;
        self.afar(index).since = Some(now.checked_sub(HEAD_START).filter(|_| is_heir).unwrap_or(now));
        if !is_heir {
            return self.join(index, &name);
        }
        self.become_root(&name);
        let _ = fs::remove_dir_all(old_folder);
        let note =
            format!("the agent that was to report was lost, and the one on {} took over", crate::host_name());
        self.launch_mut(index).seen.notes.insert(note);
    }
}
