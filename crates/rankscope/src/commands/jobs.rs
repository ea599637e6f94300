//! `rankscope jobs`

use std::io::{self, Write};

use rankscope_attach::slurm::{self, Queued};
use rankscope_attach::{LocalJob, local_jobs};
use rankscope_model::units::Millis;

use crate::text::{self, printable};

/// List your jobs in Slurm, and your launches on this node
#[derive(clap::Args)]
pub struct Arguments {}

fn table<const N: usize>(titles: [&str; N], rows: Vec<[String; N]>, help: &str) -> Option<String> {
    rows.first()?;
    let rows: Vec<[String; N]> = [titles.map(str::to_owned)].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        printable(cells.trim_end()) + "\n"
    };
    Some(rows.iter().map(line).collect::<String>() + help + "\n")
}

fn queued(job: Queued) -> [String; 6] {
    let place = if job.nodes.is_empty() { format!("({})", job.reason) } else { job.nodes };
    [job.id, job.name, job.state.to_lowercase(), job.elapsed, job.left.to_lowercase(), place]
}

fn local(job: LocalJob) -> [String; 4] {
    let age = Millis(job.age.as_millis() as u64);
    [job.pid.to_string(), job.program, job.ranks_here.to_string(), age.to_string()]
}

pub fn execute() -> crate::Outcome {
    let (in_slurm, status, of_slurm) = match slurm::own_jobs() {
        Ok(jobs) => (jobs, 0, ", and no job in Slurm"),
        Err(slurm::Error::NotInstalled(_)) => {
            (Vec::new(), 0, ", and there is no squeue to ask for your jobs")
        }
        Err(error) => {
            text::tell(&format!("rankscope: {error}\n"));
            (Vec::new(), 1, "")
        }
    };
    let tables = [
        table(
            ["JOB", "NAME", "STATE", "TIME", "LEFT", "NODES"],
            in_slurm.into_iter().map(queued).collect(),
            "To look into one: rankscope stacks --job JOB",
        ),
        table(
            ["PID", "PROGRAM", "RANKS HERE", "TIME"],
            local_jobs().into_iter().map(local).collect(),
            "To look into one: rankscope stacks PID",
        ),
    ];
    let tables: Vec<String> = tables.into_iter().flatten().collect();
    let text = match tables.is_empty() {
        true => format!("rankscope: you have no ranks on this node{of_slurm}\n"),
        false => tables.join("\n"),
    };
    io::stdout().write_all(text.as_bytes())?;
    Ok(status)
}
