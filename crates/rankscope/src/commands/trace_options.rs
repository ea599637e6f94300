//! The options of `run` that log, or that hold a failed job for a prompt.

use std::time::Duration;

use rankscope_cluster::debugging::{Debugging, Tracepoint};
use rankscope_debug::{Breakpoint, Effect, LOCALS, Trigger, Visits};

#[derive(clap::Args)]
pub struct TraceArguments {
    /// Log values whenever a rank passes a place, as in 'solver.f90:120,iter,residual if iter > 90'; may be repeated
    #[arg(long, value_name = "LOCATION[,N:M:P],EXPR,... [if CONDITION]", value_parser = |it: &str| tracepoint(it, false))]
    trace_at: Vec<Tracepoint>,

    /// As --trace-at, and log the stack too, with its variables if no expression is given
    #[arg(long, value_name = "LOCATION[,N:M:P] [if CONDITION]", value_parser = |it: &str| tracepoint(it, true))]
    break_at: Vec<Tracepoint>,

    /// Log all stacks every so many minutes (or 30s, 2h), and on SIGUSR1
    #[arg(long, value_name = "MINUTES", value_parser = interval)]
    pub snapshot_interval: Option<Duration>,

    /// Hold a failed job for a prompt that has `debug --listen`
    #[arg(long, value_name = "NAME", num_args = 0..=1, require_equals = true, value_parser = super::debuggee::prompt_name)]
    debug_on_fault: Option<Option<String>>,

    /// With --debug-on-fault: let the job end if no prompt has come in so many seconds [default: 600]
    #[arg(long, value_name = "SECS", value_parser = super::run::seconds)]
    wait: Option<Duration>,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let units = [("s", 1.0), ("m", 60.0), ("h", 3600.0), ("", 60.0)];
    let seconds =
        units.iter().find_map(|(unit, length)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * length));
    let seconds = seconds.filter(|it| (0.1..1e9).contains(it));
    seconds.map(Duration::from_secs_f64).ok_or("give minutes, such as 10, or a time such as 30s or 2h")
}

/// The positions in `text` that are outside all brackets and quotes.
fn outermost(text: &str) -> impl Iterator<Item = usize> {
    let (mut depth, mut quote) = (0_u32, None);
    text.char_indices().filter_map(move |(at, letter)| {
        match (quote, letter) {
            (Some(open), _) => quote = (letter != open).then_some(open),
            (None, '"' | '\'') => quote = Some(letter),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') => depth = depth.saturating_sub(1),
            _ => return (depth == 0).then_some(at),
        }
        None
    })
}

/// `N:M:P`: from visit N, every Mth, P times. `None` for what is not meant as that.
fn visits(text: &str) -> Option<Result<Visits, String>> {
    (text.contains(':') && text.chars().all(|it| it.is_ascii_digit() || ":- ".contains(it))).then_some(())?;
    let number = |part: &str| match part.trim() {
        "-" => Some(None),
        digits => digits.parse::<u64>().ok().filter(|&it| it > 0).map(Some),
    };
    Some(match text.split(':').map(number).collect::<Vec<_>>()[..] {
        [Some(first), Some(every), Some(times)] => {
            Ok(Visits { first: first.unwrap_or(1), every: every.unwrap_or(1), times })
        }
        _ => {
            Err(format!("`{text}` is not N:M:P (from visit N, every Mth, P times); each is above 0, or `-`"))
        }
    })
}

fn tracepoint(spec: &str, with_stack: bool) -> Result<Tracepoint, String> {
    let starts_condition = |&at: &usize| {
        spec[at..].strip_prefix(" if").is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '(']))
    };
    let (list, condition) = outermost(spec)
        .find(starts_condition)
        .map_or((spec, None), |at| (&spec[..at], Some(spec[at + 3..].trim())));
    if condition == Some("") {
        return Err("no condition follows `if`".to_owned());
    }
    let (mut parts, mut start) = (Vec::new(), 0);
    for end in outermost(list).filter(|&at| list[at..].starts_with(',')).chain([list.len()]) {
        parts.push(list[start..end].trim().to_owned());
        start = end + 1;
    }
    let spot = parts.remove(0).parse()?;
    let visits = parts.first().and_then(|it| visits(it)).transpose()?;
    let mut expressions = parts.split_off(visits.is_some().into());
    expressions.extend((with_stack && expressions.is_empty()).then(|| LOCALS.to_owned()));
    if expressions.iter().any(String::is_empty) {
        return Err("an expression is missing after a comma".to_owned());
    }
    let breakpoint = Breakpoint {
        condition: condition.map(str::to_owned),
        visits: visits.unwrap_or(Visits::ALL),
        effect: Effect::Log { expressions, with_stack },
        ..Breakpoint::new(0, Trigger::At(spot))
    };
    Ok(Tracepoint { spec: spec.trim().to_owned(), breakpoint })
}

impl TraceArguments {
    pub fn tracepoints(&self) -> Vec<Tracepoint> {
        let mut all: Vec<Tracepoint> = self.trace_at.iter().chain(&self.break_at).cloned().collect();
        (0..).zip(&mut all).for_each(|(id, point)| point.breakpoint.id = id);
        all
    }

    /// Without a folder the job still runs, and is told that it runs unwatched.
    pub fn debugging(&self) -> Option<Debugging> {
        super::debuggee::calling(self.debug_on_fault.as_ref()?.as_deref(), true, self.wait).ok()
    }
}
