//! Items as text. Whatever comes from the job passes through [`Style`], and so cannot steer a terminal.

mod places;
mod values;
mod waits;

use rankscope_model::RankSet;
use rankscope_text::{Style, printable};
pub(crate) use values::summary;

use crate::{BreakpointRow, Group, Item, Origin};

#[derive(Clone, Copy)]
pub struct Look {
    pub style: Style,
    /// The number of ranks. A job of one gets no labels.
    pub size: u32,
    /// Long lists of differing values are cut to what fits a screen.
    pub is_brief: bool,
}

impl Look {
    pub fn plain(size: u32) -> Self {
        Self { style: Style::PLAIN, size, is_brief: false }
    }

    /// "[0-3] "
    fn label(&self, ranks: &RankSet) -> String {
        if self.size > 1 { format!("{} ", self.style.ranks(&format!("[{ranks}]"))) } else { String::new() }
    }

    /// Labels each group's lines: on the same line if there is one, and else above them.
    fn blocks<T>(&self, groups: &[Group<T>], lines_of: impl Fn(&T) -> Vec<String>) -> Vec<String> {
        let block = |group: &Group<T>| match &lines_of(&group.value)[..] {
            lines if self.size == 1 => lines.to_vec(),
            [line] => vec![format!("{}{line}", self.label(&group.ranks))],
            lines => [&[self.label(&group.ranks)], lines].concat(),
        };
        groups.iter().flat_map(block).collect()
    }
}

fn lines_of(text: &str) -> Vec<String> {
    text.trim_end().split('\n').map(printable).collect()
}

/// Each line ends with a newline. There may be none.
pub fn render(item: &Item, look: &Look) -> String {
    let style = look.style;
    let lines = match item {
        Item::Opened { origin, size, program } => vec![opened(*origin, *size, program.as_deref())],
        Item::Message { text } => lines_of(text),
        Item::Error { ranks, text } => {
            let label = ranks.as_ref().map(|ranks| look.label(ranks)).unwrap_or_default();
            vec![format!("{label}{} {}", style.alarm("error:"), lines_of(text).join("\n"))]
        }
        Item::Skipped { ranks, text } => vec![format!("{}{}", look.label(ranks), style.faint(text))],
        Item::Remark { ranks, text } => vec![format!("{}{}", look.label(ranks), printable(text))],
        Item::Focus { ranks } => vec![format!("focus: {} of {}", style.ranks(&ranks.phrase()), look.size)],
        Item::States { groups } => places::states(groups, look),
        Item::Waits { waiters, running } => waits::waits(waiters, running, look),
        Item::Values(values) => values::values(values, look),
        Item::Variables { variables } => values::variables(variables, look),
        Item::Texts { groups } => look.blocks(groups, |text| lines_of(text)),
        Item::Statistics { groups, total, .. } => values::statistics(groups, total.as_ref(), look),
        Item::Stacks { groups } => places::stacks(groups, look),
        Item::Frames { groups } => places::frames(groups, look),
        Item::Threads { groups } => look.blocks(groups, |threads| places::threads(threads, style)),
        Item::Source { groups } => places::listings(groups, look),
        Item::Instructions { ranks, instructions } => places::instructions(ranks, instructions, look),
        Item::Breakpoint(row) => {
            vec![printable(&format!("{} {}{}", row.noun, row.id, breakpoint(row, look)))]
        }
        Item::Breakpoints { breakpoints } if breakpoints.is_empty() => {
            vec!["there are no breakpoints".to_owned()]
        }
        Item::Breakpoints { breakpoints } => {
            breakpoints.iter().flat_map(|row| with_hits(row, look)).collect()
        }
        Item::Queues { sends, receives, omitted } => waits::queues(sends, receives, *omitted, look),
        Item::Finding(finding) => waits::finding(finding, style),
        Item::Table { rows } => table(rows, style),
        Item::Tables { groups } => look.blocks(groups, |it| marked_table(it, style)),
        Item::Exported { file, ranks, elements } => {
            vec![printable(&format!("wrote {elements} elements of {} to {file}", ranks.phrase()))]
        }
        Item::Output { ranks: Some(ranks), text, .. } if look.size > 1 => {
            vec![format!("{} {}", style.faint(&format!("{ranks}|")), printable(text))]
        }
        Item::Output { text, .. } => lines_of(text),
        Item::Trace { ranks, hit, location, values, remark, gpu, .. } => {
            let values = values.iter().map(|(name, value)| format!("{name} = {value}")).chain(remark.clone());
            let values = printable(&values.collect::<Vec<_>>().join(", "));
            let place = location.file_and_line().unwrap_or_else(|| location.to_string());
            let gpu = gpu.map(|it| format!(", {it}:")).unwrap_or_default();
            vec![format!("{}{} {values}", look.label(ranks), style.faint(&format!("{place} #{hit}{gpu}")))]
        }
        Item::Over { status: Some(status) } => vec![format!("the job has ended with status {status}")],
        Item::Over { status: None } => vec!["the job has ended".to_owned()],
    };
    let keeps_spaces = matches!(item, Item::Output { .. });
    lines.iter().map(|line| format!("{}\n", if keeps_spaces { line } else { line.trim_end() })).collect()
}

fn opened(origin: Origin, size: u32, program: Option<&str>) -> String {
    let name = printable(program.map_or("the program", rankscope_model::units::file_name));
    let (who, is) = if size == 1 { (name, "is") } else { (format!("{size} ranks of {name}"), "are") };
    match origin {
        Origin::Launched => format!("{who} {is} held at the start: set breakpoints and `run`, or see `help`"),
        Origin::Attached => format!("attached to {who}; `quit` lets the job run on"),
        Origin::Cores => format!("opened the {} of {who}", if size == 1 { "core" } else { "cores" }),
    }
}

/// " at solver.c:13 in fill_halo if i > 2, on ranks 0-1"
fn breakpoint(row: &BreakpointRow, look: &Look) -> String {
    let mut text = match &row.places[..] {
        _ if row.pending => format!(" at {}, pending until it is loaded", row.what),
        _ if row.noun == "catchpoint" => format!(" at every {}", row.what),
        [] => format!(" on {}", row.what),
        [place] => format!(" at {place}"),
        [first, others @ ..] => {
            format!(
                " at {first} and {} more {}",
                others.len(),
                if others.len() == 1 { "place" } else { "places" }
            )
        }
    };
    text.extend(row.condition.as_ref().map(|condition| format!(" if {condition}")));
    text.extend((!row.logs.is_empty()).then(|| format!(", logs {}", row.logs.join(", "))));
    text.extend(row.thread.map(|thread| format!(", in thread {thread}")));
    text.extend((row.ranks.len() < look.size.into()).then(|| format!(", on {}", row.ranks.phrase())));
    text.extend(row.temporary.then_some(", once"));
    text.extend((!row.enabled).then_some(", disabled"));
    text
}

fn with_hits(row: &BreakpointRow, look: &Look) -> Vec<String> {
    let counts = |title: &str, groups: &[Group<u64>]| {
        let each: Vec<String> =
            groups.iter().map(|it| format!("{}{}", look.label(&it.ranks), it.value)).collect();
        groups.iter().any(|it| it.value > 0).then(|| format!("    {title} {}", each.join("  ")))
    };
    let head = printable(&format!("{:<3} {}{}", row.id, row.noun, breakpoint(row, look)));
    let places = row.places.iter().skip(1).take(10).map(|place| printable(&format!("    also at {place}")));
    let counts = [counts("hits:", &row.hits), counts("still to be ignored:", &row.ignores)];
    let commands = row.commands.iter().map(|line| printable(&format!("        {line}")));
    [head].into_iter().chain(places).chain(counts.into_iter().flatten()).chain(commands).collect()
}

/// `*` marks the row that has the focus.
fn marked_table(marked: &rankscope_debug::Table, style: Style) -> Vec<String> {
    let rows: Vec<_> = std::iter::once(&marked.columns).chain(&marked.rows).cloned().collect();
    let mark = |index: u32| if marked.selected.is_some_and(|it| it + 1 == index) { '*' } else { ' ' };
    let lines =
        table(&rows, style).into_iter().zip(0..).map(|(line, index)| format!("{} {line}", mark(index)));
    lines.chain(marked.notes.iter().map(|it| printable(it))).collect()
}

fn table(rows: &[Vec<String>], style: Style) -> Vec<String> {
    /// A wider cell only pushes the rest of its own row aside. `format!` panics at a width of 65,536.
    const WIDEST_COLUMN: usize = 200;
    let width =
        |column| rows.iter().filter_map(|row| row.get(column)).map(|it: &String| it.chars().count()).max();
    let widths: Vec<usize> = (0..).map_while(width).map(|it| it.min(WIDEST_COLUMN)).collect();
    let line = |(index, row): (usize, &Vec<String>)| {
        let line: String = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}  ")).collect();
        if index == 0 { style.faint(line.trim_end()) } else { printable(&line) }
    };
    rows.iter().enumerate().map(line).collect()
}
