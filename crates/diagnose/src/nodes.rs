//! On which of a job's nodes its findings are.

use rankscope_model::{Finding, Kind, Observation, RankSet};

const MOST_NAMED: usize = 4;

pub fn add_to(findings: &mut [Finding], seen: &Observation) {
    let count = seen.hosts.len();
    let hosts_of = |ranks: &RankSet| -> Vec<&str> {
        seen.hosts.iter().filter(|(_, here)| here.intersects(ranks)).map(|(host, _)| host.as_str()).collect()
    };
    let has_ended = |it: &Finding| seen.ends.iter().any(|end| end.ranks.intersects(&it.ranks));
    let failed: RankSet = findings.iter().filter(|it| has_ended(it)).map(|it| &it.ranks).collect();
    let is_one_node = failed.len() > 1 && hosts_of(&failed).len() == 1;
    for finding in findings.iter_mut().filter(|it| count > 1 && it.kind != Kind::TimeLimit) {
        let (hosts, ranks) = (hosts_of(&finding.ranks), finding.ranks.phrase());
        finding.evidence.extend(match hosts[..] {
            [host] if is_one_node && has_ended(finding) => {
                Some(format!("all failures are on one of the {count} nodes: {host}"))
            }
            [host] => Some(format!("{ranks} ran on {host}, one of {count} nodes")),
            _ if (2..count.min(MOST_NAMED + 1)).contains(&hosts.len()) => {
                Some(format!("{ranks} ran on {} of the {count} nodes: {}", hosts.len(), hosts.join(", ")))
            }
            _ => None,
        });
    }
}
